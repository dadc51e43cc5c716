// The map: a column for each broker, a row for each partition, and a replica where they meet.

import { byId, draw, h, number } from "./dom.js";

const TONES = { live: "good", dead: "bad", down: "bad" };
const COLOURS = { h: "--blue-soft", u: "--amber", o: "--red" };
const capital = (word) => word[0].toUpperCase() + word.slice(1);

function brokerHead(broker, isBusy) {
  return h(`th.broker.${TONES[broker.status] ?? "warn"}`, { scope: "col", id: `broker-${broker.id}` },
    h("div.name", { title: broker.address }, `Broker ${broker.id}`, broker.isController && h("span.controller", null, "Controller")),
    h("div.status", null, h("b", null, capital(broker.status)), broker.leads > 0 && ` · leads ${number(broker.leads)}`),
    broker.actions.length > 0 && h("div.actions", null, broker.actions.map((action) =>
      h("button", { "data-broker": broker.id, "data-action": action, disabled: isBusy }, capital(action)))));
}

function role(partition, replica, broker) {
  if (replica.problem) return ["failed", "Failed"];
  if (TONES[broker.status] === "bad") return ["gone", "Offline"];
  if (replica.broker === partition.leader) return partition.isJustElected ? ["leader.elected", "New leader"] : ["leader", "Leader"];
  return replica.isInSync ? ["in-sync", "In sync"] : ["out-of-sync", "Out of sync"];
}

function replicaCell(partition, broker) {
  const replica = partition.replicas.find((each) => each.broker === broker.id);
  if (!replica) return h("td");
  const [classes, label] = role(partition, replica, broker);
  const isKnown = replica.end != null && partition.highWatermark != null;
  const gap = isKnown ? replica.end - partition.highWatermark : 0;
  const meaning = gap < 0 ? "short of the high watermark" : "past the high watermark, so not committed";
  return h(`td.replica.${classes}${broker.status === "live" ? "" : ".unwell"}`, { title: replica.problem },
    h("div", null,
      h("span.role", null, label),
      h("span.offsets", null,
        h("span.end", null, number(replica.end)),
        gap !== 0 && h("span.gap", { title: meaning }, `${gap < 0 ? "−" : "+"}${number(Math.abs(gap))}`))),
    gap < 0 && h("progress", { max: partition.highWatermark, value: replica.end }));
}

function row(partition, brokers) {
  const name = `${partition.topic}-${partition.index}`;
  return h(`tr.${partition.health}`, { "data-name": name },
    h("th.partition", { scope: "row", title: `${name}, leader epoch ${partition.epoch}` },
      h("button", { "data-topic": partition.topic, "data-partition": partition.index },
        h("span", null, partition.topic), `-${partition.index}`)),
    brokers.map((broker) => replicaCell(partition, broker)),
    h("td.watermark", null, partition.leader == null ? h("b", null, "No leader") : number(partition.highWatermark)));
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

export function drawMap(state, onlyTroubled) {
  const { brokers, partitions } = state;
  const nothing = onlyTroubled ? "Every partition is in sync." : "No topics yet. Produce a record, and its topic appears here.";
  draw(byId("map"),
    h(`table.${partitions.length > 6 ? "dense" : ""}.${brokers.length > 3 ? "narrow" : ""}`, null,
      h("thead", null, h("tr", null,
        h("th.partition", { scope: "col" }, "Partition"),
        brokers.map((broker) => brokerHead(broker, state.busy.includes(broker.id))),
        h("th.watermark", { scope: "col" }, "High watermark"))),
      h("tbody", null, partitions.map((partition) => row(partition, brokers)))),
    !partitions.length && !state.problem && h("p.empty", null, nothing));
  drawOverview(state);
}
