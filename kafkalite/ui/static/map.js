// The map: a column for each broker, a row for each partition, and a replica where they meet.

import { brokerButtons } from "./actions.js";
import { button, byId, capital, draw, h, number } from "./dom.js";

const TONES = { live: "good", dead: "bad", down: "bad", unknown: "idle" };
const COLOURS = { h: "--blue-soft", u: "--amber", r: "--red", o: "--red" };
const LONG_NAME = 10;
const nameOf = ({ topic, index }) => `${topic}-${index}`;

function brokerHead(broker, state) {
  return h(`th.broker.${TONES[broker.status] ?? "warn"}`, { scope: "col", id: `broker-${broker.id}` },
    h("div.name", { title: broker.address }, `Broker ${broker.id}`, broker.isController && h("span.controller", null, "Controller")),
    h("div.status", null, h("b", null, capital(broker.status)), broker.leads > 0 && ` · leads ${number(broker.leads)}`),
    broker.actions.length > 0 && h("div.actions", null, brokerButtons(broker, state)));
}

function role(partition, replica, broker) {
  if (broker.status === "unknown") return ["unknown", "Unknown"];
  if (replica.problem) return ["failed", "Failed"];
  if (TONES[broker.status] === "bad") return ["gone", "Offline"];
  if (replica.broker === partition.leader) return partition.isJustElected ? ["leader.elected", "New leader"] : ["leader", "Leader"];
  if (!broker.isAnswering) return ["out-of-sync", "Silent"];
  return replica.isInSync ? ["in-sync", "In sync"] : ["out-of-sync", "Out of sync"];
}

function replicaCell(partition, broker) {
  const replica = partition.replicas.find((each) => each.broker === broker.id);
  if (!replica) return h("td.vacant");
  const [classes, label] = role(partition, replica, broker);
  const isKnown = replica.end != null && partition.highWatermark != null;
  const gap = isKnown ? replica.end - partition.highWatermark : 0;
  const meaning = gap < 0 ? "short of the high watermark" : "past the high watermark, so not committed";
  return h(`td.replica.${classes}${broker.status === "live" ? "" : ".unwell"}`, { title: replica.problem, "data-on": `Broker ${broker.id}` },
    h("div", null,
      h("span.role", null, label),
      h("span.offsets", null,
        h("span.end", null, number(replica.end)),
        gap !== 0 && h("span.gap", { title: meaning }, `${gap < 0 ? "−" : "+"}${number(Math.abs(gap))}`))),
    gap < 0 && h("progress", { max: partition.highWatermark, value: replica.end }));
}

function row(partition, brokers) {
  const name = nameOf(partition);
  const trouble = { offline: "No leader", refusing: "Writes refused" }[partition.health];
  return h(`tr.${partition.health}`, { "data-name": name },
    h("th.partition", { scope: "row" },
      button(name, { "data-topic": partition.topic, "data-partition": partition.index, title: `Show its records. Leader epoch ${partition.epoch}` })),
    brokers.map((broker) => replicaCell(partition, broker)),
    h("td.watermark", null, trouble ? h("b", null, trouble) : number(partition.highWatermark)));
}

let grid = { side: 1, columns: 1 };

/** One square for each partition, when they do not all fit in the table. */
function drawOverview({ overview, page, pageSize }) {
  byId("overview-box").hidden = overview.length <= pageSize;
  if (overview.length <= pageSize) return;
  const canvas = byId("overview");
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const side = Math.max(2, Math.floor(Math.min(width / 50, Math.sqrt((width * width) / 14 / overview.length))));
  const columns = Math.floor(width / side);
  grid = { side, columns };
  canvas.height = Math.ceil(overview.length / columns) * side;
  const [pen, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  const colours = Object.fromEntries(Object.entries(COLOURS).map(([key, name]) => [key, style.getPropertyValue(name)]));
  [...overview].forEach((health, index) => {
    const [x, y] = [(index % columns) * side, Math.floor(index / columns) * side];
    pen.fillStyle = colours[health];
    pen.fillRect(x, y, side - 1, side - 1);
    if (Math.floor(index / pageSize) === page) {
      pen.fillStyle = style.color;
      pen.fillRect(x, y + Math.floor(side * 0.7), side, Math.ceil(side * 0.3));
    }
  });
}

/** Which partition a click on the overview is at. */
export function indexAt({ offsetX, offsetY }) {
  const [column, line] = [offsetX, offsetY].map((at) => Math.floor((at * devicePixelRatio) / grid.side));
  return Math.max(0, line * grid.columns + column);
}

function drawPager({ overview: { length }, page, pageSize }) {
  const [first, end] = [page * pageSize, Math.min(length, (page + 1) * pageSize)];
  draw(byId("pager"), length > pageSize && [
    button("‹", { "data-page": page - 1, "aria-label": "Previous partitions" }, first === 0),
    ` ${number(first + 1)}–${number(end)} of ${number(length)} `,
    button("›", { "data-page": page + 1, "aria-label": "Next partitions" }, end === length),
  ]);
}

export function drawMap(state, { topic, troubled }) {
  const { brokers, partitions } = state;
  const isMissing = topic && !state.topics.some(({ name }) => name === topic);
  const nothing = isMissing ? `There is no topic ${topic}.` : troubled && "Every partition is in sync.";
  const shape = [
    partitions.length > 6 && "dense",
    brokers.length > 3 && "narrow",
    partitions.some((each) => nameOf(each).length > LONG_NAME) && "long-names",
  ];
  draw(byId("map"),
    h(["table", ...shape.filter(Boolean)].join("."), null,
      h("thead", null, h("tr", null,
        h("th.partition", { scope: "col" }, "Partition"),
        brokers.map((broker) => brokerHead(broker, state)),
        h("th.watermark", { scope: "col" }, "High watermark"))),
      h("tbody", null, partitions.map((partition) => row(partition, brokers)))),
    !partitions.length && state.isCurrent && Boolean(nothing) && h("p.empty", null, nothing));
  drawOverview(state);
  drawPager(state);
}
