// ZooKeeper's tree. The open nodes are read again and again, so an ephemeral one is seen to go.

import { get } from "./api.js";
import { byId, bytes, draw, h, number, onClick } from "./dom.js";

const REFRESH_MS = 1000;

const open = new Map([["/", 0], ["/brokers", 0], ["/brokers/ids", 0]]); // with how many children to skip
let nodes = new Map();
let chosen = "/controller";
let readAt = -Infinity;
let latestRead = 0;

const childPath = (path, name) => `${path === "/" ? "" : path}/${name}`;

function branch(path, name) {
  const node = open.has(path) && nodes.get(path);
  const skip = open.get(path);
  const mark = nodes.get(path)?.childCount === 0 ? "·" : node ? "▾" : "▸";
  const turn = (label, to) => h("li", null, h("button.note", { "data-parent": path, "data-skip": to }, label));
  const end = node?.children ? skip + node.children.length : 0;
  return h("li", null,
    h("button", { "data-path": path, "aria-current": path === chosen }, h("span.mark", { "aria-hidden": true }, mark), name),
    node?.children && h("ul", null,
      skip > 0 && turn("Back to the first", 0),
      node.children.map((child) => branch(childPath(path, child), child)),
      end < node.childCount && turn(`${number(node.childCount - end)} more`, end)));
}

function details(node) {
  if (!node || node.error) return h("p.error", null, node?.error);
  const facts = {
    Kind: node.owner ? `Ephemeral, held by session ${node.owner}` : "Persistent",
    Version: node.version,
    Created: `zxid ${node.created}`,
    Modified: `zxid ${node.modified}`,
    Children: number(node.childCount),
  };
  return [
    h("pre", null, bytes(node.data)),
    h("dl", null, Object.entries(facts).map(([name, value]) => [h("dt", null, name), h("dd", null, value)])),
  ];
}

async function read() {
  const mine = ++latestRead;
  readAt = Infinity;
  const answers = await Promise.all([...new Set([...open.keys(), chosen])].map(async (path) =>
    [path, await get("zookeeper", { path, skip: open.get(path) }).catch((error) => ({ error: error.message }))]));
  if (mine !== latestRead) return;
  [nodes, readAt] = [new Map(answers), performance.now()];
  draw(byId("tree"), h("ul", null, branch("/", "/")));
  draw(byId("node"), h("h3", null, chosen), details(nodes.get(chosen)));
}

export function refreshTree(hasZooKeeper) {
  if (!hasZooKeeper) draw(byId("node"), h("p.empty", null, "To see the tree, start the page with --zookeeper HOSTS."));
  else if (performance.now() - readAt > REFRESH_MS) read();
}

onClick(byId("tree"), "path", ({ path }) => {
  if (!open.has(path)) open.set(path, 0);
  else if (path === chosen) for (const each of open.keys()) if (`${each}/`.startsWith(childPath(path, ""))) open.delete(each);
  chosen = path;
  read();
});
onClick(byId("tree"), "skip", ({ parent, skip }) => {
  open.set(parent, Number(skip));
  read();
});
