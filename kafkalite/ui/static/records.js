// The record browser: one page of one partition.

import { call } from "./api.js";
import { byId, bytes, clock, draw, drawOptions, h, number, onClick } from "./dom.js";

const [topic, partition, offset] = ["topic", "partition", "offset"].map((name) => byId(`record-${name}`));
let partitionCounts = new Map();
let latestRead = 0;

function time(ms) {
  const date = new Date(ms);
  return ms < 0 || isNaN(date) ? number(ms) : [clock(ms), h("small", null, date.toLocaleDateString("sv"))];
}

function row(record) {
  const unshown = record.headerCount - record.headers.length;
  return h("tr", null,
    h("td.offset", null, number(record.offset)),
    h("td.time", null, time(record.timestamp)),
    h("td.key", null, h("div", null, bytes(record.key))),
    h("td.value", null,
      h("div", null, bytes(record.value)),
      record.headers.map(([name, value]) => h("div.header", null, h("b", null, name), " ", bytes(value))),
      unshown > 0 && h("i.note", null, `and ${number(unshown)} more headers`)));
}

function drawPage({ start, end, older, newer, records }) {
  const turn = (label, to) => h("button", { type: "button", "data-offset": to, disabled: to == null }, label);
  draw(byId("record-pager"),
    turn("‹ Older", older), " ", turn("Newer ›", newer),
    end > start && h("span.note", null, ` Offsets ${number(start)} to ${number(end - 1)}`));
  draw(byId("record-list"), records.length
    ? h("table", null,
      h("thead", null, h("tr", null, ["Offset", "Time", "Key", "Value"].map((name) => h(`th.${name.toLowerCase()}`, null, name)))),
      h("tbody", null, records.map(row)))
    : h("p.empty", null, "No committed records here."));
}

async function read() {
  const mine = ++latestRead;
  draw(byId("record-pager"));
  draw(byId("record-list"), h("p.empty", null, topic.value ? "Reading…" : "No topics yet."));
  if (!topic.value) return;
  try {
    const page = await call("records", { topic: topic.value, partition: partition.value, offset: offset.value });
    if (mine === latestRead) drawPage(page);
  } catch (error) {
    if (mine === latestRead) draw(byId("record-list"), h("p.empty.error", null, error.message));
  }
}

export function offerTopics(topics) {
  partitionCounts = new Map(topics);
  drawOptions(topic, topics.map(([name]) => [name, name]));
  partition.max = (partitionCounts.get(topic.value) ?? 1) - 1;
}

/** Shows the last records of this partition, or with none named what the form asks for. */
export function openRecords(name, index) {
  if (name) [topic.value, partition.value, offset.value] = [name, index, ""];
  read();
}

topic.addEventListener("change", () => openRecords(topic.value, 0));
partition.addEventListener("change", () => openRecords(topic.value, partition.value));
byId("record-form").addEventListener("submit", (event) => {
  event.preventDefault();
  read();
});
onClick(byId("record-pager"), "offset", (data) => {
  offset.value = data.offset;
  read();
});
