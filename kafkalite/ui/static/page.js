// Follows the server's state, and draws the tab that is open.

import { call } from "./api.js";
import { byId, counted, draw, drawOptions, h, number, onClick } from "./dom.js";
import { drawGroups } from "./groups.js";
import { drawMap, indexAt } from "./map.js";
import { drawPlots } from "./plots.js";
import { offerTopics, openRecords } from "./records.js";
import { drawTimeline } from "./timeline.js";
import { refreshTree } from "./tree.js";

const LEAST_PAUSE_MS = 50;
const RETRY_MS = 1000;

let tab = "cluster";
let page = 0;
let state = null;
let asking = new AbortController();

function headline({ problem, brokers, health }) {
  if (problem) return ["bad", problem];
  const unwell = brokers.filter((broker) => broker.status !== "live");
  const words = unwell.length > 1 ? [`${unwell.length} brokers are out`] : unwell.map((b) => `Broker ${b.id} is ${b.status}`);
  const worst = ["offline", "under-replicated"].find((kind) => health.all[kind]);
  if (health.users[worst]) words.push(`${counted(health.users[worst], "partition")} ${worst}`);
  else if (worst) words.push(`${counted(health.all[worst], "internal partition")} ${worst}`);
  if (words.length) return [health.all.offline ? "bad" : "warn", words.join(" · ")];
  const partitions = health.users.healthy ? ` · ${counted(health.users.healthy, "partition")} in sync` : "";
  return ["good", `${counted(brokers.length, "broker")} live${partitions}`];
}

function announce(tone, text) {
  byId("headline").className = tone;
  byId("headline").title = text;
  draw(byId("headline"), text);
}

function drawPager({ overview: { length }, page, pageSize }) {
  const [first, end] = [page * pageSize, Math.min(length, (page + 1) * pageSize)];
  draw(byId("pager"), length > pageSize && [
    h("button", { "data-page": page - 1, disabled: first === 0, "aria-label": "Previous partitions" }, "‹"),
    ` ${number(first + 1)}–${number(end)} of ${number(length)} `,
    h("button", { "data-page": page + 1, disabled: end === length, "aria-label": "Next partitions" }, "›"),
  ]);
}

function drawAll() {
  announce(...headline(state));
  document.body.classList.toggle("stale", Boolean(state.problem));
  drawTimeline(state);
  offerTopics(state.topics);
  if (tab === "cluster") {
    drawOptions(byId("topic"), [["", "All topics"], ...state.topics.map(([name]) => [name, name])]);
    drawMap(state, byId("troubled").checked);
    drawPager(state);
    drawPlots(state);
  }
  if (tab === "groups") drawGroups(state);
  if (tab === "zookeeper") refreshTree(state.hasZooKeeper);
}

/** The server holds each request until it has news. */
async function follow() {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const query = { topic: byId("topic").value, troubled: byId("troubled").checked, page, groups: tab === "groups" };
  let after = null;
  while (!signal.aborted) {
    let pauseMs = LEAST_PAUSE_MS;
    try {
      state = await call("state", { ...query, after }, { signal });
      if (query.topic && !state.topics.some(([name]) => name === query.topic)) query.topic = "";
      after = state.version;
      drawAll();
    } catch (error) {
      if (signal.aborted) return;
      announce("bad", error.message);
      document.body.classList.add("stale");
      [after, pauseMs] = [null, RETRY_MS];
    }
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}

function turnTo(number) {
  page = number;
  follow();
}

function open(name) {
  tab = name;
  for (const button of document.querySelectorAll("nav button")) {
    button.setAttribute("aria-current", button.dataset.tab === tab);
    byId(button.dataset.tab).hidden = button.dataset.tab !== tab;
  }
  follow();
}

async function press({ broker, action }) {
  draw(byId("refusal"));
  await call(`brokers/${broker}/${action}`, {}, { method: "POST" }).catch((error) => draw(byId("refusal"), error.message));
}

onClick(document.body, "tab", ({ tab }) => {
  open(tab);
  if (tab === "records") openRecords();
});
onClick(byId("map"), "topic", ({ topic, partition }) => {
  open("records");
  openRecords(topic, partition);
});
onClick(byId("map"), "action", press);
onClick(byId("pager"), "page", ({ page }) => turnTo(Number(page)));
byId("overview").addEventListener("click", (event) => turnTo(Math.floor(indexAt(event) / state.pageSize)));
byId("topic").addEventListener("change", () => turnTo(0));
byId("troubled").addEventListener("change", () => turnTo(0));
follow();
