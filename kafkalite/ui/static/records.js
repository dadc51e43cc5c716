// The record browser: the newest records of a topic that pass the filters, a page at a time or live.

import { stream } from "./api.js";
import { button, byId, bytes, clock, counted, draw, drawOptions, h, number, onClick } from "./dom.js";
import { openRecord, openSender } from "./record.js";
import { go, memo, view } from "./view.js";

const FOLLOWED_ROWS = 100;
const FILTERS = ["key", "text", "header", "since", "before"];
const FIELDS = ["partition", "offset", ...FILTERS];
const form = byId("record-form");

let search = null; // the one on show: its topic, how to stop it, and the server's last word
let lastTopic = null; // so that one which has been deleted is told from one that never was

/** For each page that was turned, the offsets below which the next begins. They hold for one topic id. */
const trailOf = (topic) => (memo()?.topicId === topic.id ? memo().trail : []);

function time(ms) {
  const date = new Date(ms);
  return ms < 0 || isNaN(date) ? number(ms) : [clock(ms), " ", h("small", null, date.toLocaleDateString("sv"))];
}

function row(record) {
  const unshown = record.headerCount - record.headers.length;
  const place = { "data-record": record.offset, "data-partition": record.partition };
  return h("tr", null,
    h("td.offset", null,
      button(number(record.offset), { ...place, title: "Open the whole record" }), " ",
      h("small", null, `partition ${record.partition}`)),
    h("td.time", null, time(record.timestamp)),
    h("td.key", null, h("div", null, bytes(record.key))),
    h("td.value", null,
      h("div", null, bytes(record.value)),
      record.headers.map(([name, value]) => h("div.header", null, h("b", null, name), " ", bytes(value))),
      unshown > 0 && h("i.note", null, `and ${number(unshown)} more headers`)));
}

function progress({ phase, scanned, total, arrived, older }) {
  const share = `${number(scanned)} of ${counted(total, "offset")}`;
  if (phase === "searching") return total ? [h("progress", { max: total, value: scanned }), ` Searched ${share}`] : "Reading…";
  if (phase === "following") return `Following: ${counted(arrived, "new record")}`;
  if (phase === "stopped") return `Stopped after ${share}`;
  return phase === "done" && isFiltered() && (older ? "There are older matches" : `Searched ${share}`);
}

const isFiltered = () => FILTERS.some((name) => view()[name]);

function drawSearch() {
  const { topic, phase, records, older, leaderless, error, isRemade } = search;
  const nothing = { done: isFiltered() ? "No committed record matches." : "No committed records here.", following: "Waiting for records." }[phase];
  draw(byId("record-pager"),
    button("‹ Newer", { "data-turn": "newer" }, !trailOf(topic).length),
    button("Older ›", { "data-turn": "older" }, phase !== "done" || !older),
    button("Stop", { "data-stop": "", title: "Stops the search" }, phase !== "searching"),
    h("span.note", { id: "record-progress" }, progress(search)));
  draw(byId("record-list"),
    h("div", null,
      error && h("p.reason.bad", null, error),
      isRemade && h("p.reason.warn", null, `Topic ${topic.name} was deleted. This is a new one of that name.`),
      leaderless.length > 0 && h("p.reason.warn", null, `Left out for want of a leader: partition ${leaderless.join(", ")}.`)),
    records.length
      ? h("table", null,
        h("thead", null, h("tr", null, ["Offset", "Time", "Key", "Value"].map((name) => h(`th.${name.toLowerCase()}`, null, name)))),
        h("tbody", null, records.map(row)))
      : !leaderless.length && nothing && h("p.empty", null, nothing));
}

async function run(topic, isRemade) {
  const { partition, offset, key, text, header, since, before, follow } = view();
  const mine = (search = { topic, isRemade, stopper: new AbortController(), phase: "searching", records: [], leaderless: [], scanned: 0, total: 0, arrived: 0 });
  const question = {
    topic: topic.name, topicId: topic.id, partition, offset, key, text, header, follow: Boolean(follow),
    since: since && String(Date.parse(since)), before: before && String(Date.parse(before)), below: trailOf(topic).at(-1),
  };
  drawSearch();
  try {
    for await (const { news, ...message } of stream("search", question, mine.stopper.signal)) {
      if (mine.stopper.signal.aborted) return;
      Object.assign(mine, message);
      if (news) mine.records = [...news, ...mine.records].slice(0, FOLLOWED_ROWS);
      drawSearch();
    }
  } catch (error) {
    if (mine.stopper.signal.aborted) return;
    Object.assign(mine, { phase: "failed", error: error.message });
    drawSearch();
  }
}

function say(text) {
  draw(byId("record-pager"));
  draw(byId("record-list"), h("p.empty", null, text));
}

/** The next `drawRecords` begins again. */
export function stopReading() {
  search?.stopper.abort();
  search = null;
}

/** For a new view. */
export function resetRecords() {
  stopReading();
  const chosen = view();
  for (const name of FIELDS) form.elements[name].value = chosen[name] ?? "";
  form.elements.follow.checked = Boolean(chosen.follow);
}

export function drawRecords({ topics, isCurrent, isLost }) {
  const name = view().records ?? lastTopic?.name ?? topics.find((each) => !each.isInternal)?.name ?? "";
  const topic = topics.find((each) => each.name === name);
  const absent = topic ? [] : [[name, name || "Choose a topic"]];
  drawOptions(form.elements.records, [...absent, ...topics.map(({ name }) => [name, name])], name);
  byId("compose").disabled = !topic || topic.isInternal || !isCurrent;
  if (isLost || (!topic && !isCurrent)) return say("The records cannot be read now.");
  if (!topic) {
    stopReading();
    return say(!name ? "No topics yet." : name === lastTopic?.name ? `Topic ${name} was deleted.` : `There is no topic ${name}.`);
  }
  const hasGrown = view().follow && search?.topic.partitionCount !== topic.partitionCount;
  if (search?.topic.id === topic.id && !hasGrown) return;
  stopReading();
  run(topic, lastTopic?.name === name && lastTopic.id !== topic.id);
  lastTopic = topic;
}

export function openPartition(topic, partition) {
  go({ ...Object.fromEntries(FIELDS.map((name) => [name, ""])), tab: "records", records: topic, partition }, null);
  form.elements.records.focus();
}

/** Following begins at the newest records, so it drops the offset. */
function submit(changes) {
  const given = { ...Object.fromEntries(new FormData(form)), follow: form.elements.follow.checked, ...changes };
  go(given.follow ? { ...given, offset: "" } : given, null);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
});
form.elements.records.addEventListener("change", () => submit({ partition: "", offset: "" }));
form.elements.follow.addEventListener("change", () => submit());
byId("compose").addEventListener("click", () => openSender(lastTopic, () => submit({ offset: "" })));
onClick(byId("record-list"), "record", ({ record, partition }) => openRecord(search.topic, partition, record));
onClick(byId("record-pager"), "stop", () => {
  search.stopper.abort();
  search.phase = "stopped";
  drawSearch();
});
onClick(byId("record-pager"), "turn", ({ turn }) => {
  const { topic, older } = search;
  go({ records: topic.name }, { topicId: topic.id, trail: turn === "older" ? [...trailOf(topic), older] : trailOf(topic).slice(0, -1) });
});
