// Follows the server's state, and draws the tab that is open.

import { clearRefusal, press } from "./actions.js";
import { getPromptly, hasSecret, Locked } from "./api.js";
import { byId, draw, drawOptions, onClick } from "./dom.js";
import { drawGroups } from "./groups.js";
import { drawGuide } from "./guide.js";
import { drawMap, indexAt } from "./map.js";
import { drawPlots } from "./plots.js";
import { drawRecords, openPartition, resetRecords, stopReading } from "./records.js";
import { drawTimeline } from "./timeline.js";
import { refreshTree } from "./tree.js";
import { go, onView, view } from "./view.js";

const TABS = ["cluster", "groups", "records", "zookeeper"];
const LEAST_PAUSE_MS = 50;
const RETRY_MS = 1000;
const GONE = "What follows is how the cluster last stood. If kafkalite was started again, open the new link that it printed.";
const RESTARTED = "kafkalite was started again, or this link is cut short. Open the new link that it printed.";

let state = null;
let asking = new AbortController();

const openTab = () => TABS.find((name) => name === view().tab) ?? "cluster";

function announce({ tone, text }, notice) {
  byId("headline").className = tone;
  draw(byId("headline"), text);
  draw(byId("notice"), notice);
}

function drawAll() {
  if (!state) return;
  const [tab, chosen] = [openTab(), view()];
  document.body.classList.toggle("stale", !state.isCurrent);
  drawTimeline(state);
  if (tab === "cluster") {
    const names = new Set([...state.topics.map(({ name }) => name), chosen.topic].filter(Boolean));
    drawOptions(byId("topic"), [["", "All topics"], ...[...names].map((name) => [name, name])], chosen.topic ?? "");
    byId("legend").hidden = !state.brokers.some(({ actions }) => actions.length);
    drawMap(state, chosen);
    drawGuide(state, chosen);
    drawPlots(state);
  }
  if (tab === "groups") drawGroups(state);
  if (tab === "records") drawRecords(state);
  if (tab === "zookeeper") refreshTree(state.hasZooKeeper);
}

/** What is left of a state once its server is silent: nothing in it passes for live. */
function outdated(last) {
  return {
    ...last,
    isCurrent: false,
    isLost: true,
    brokers: last.brokers.map((broker) => ({ ...broker, status: "unknown", isController: false, leads: 0 })),
    groups: last.groups.map((group) => ({ ...group, isCurrent: false, lag: null })),
    samples: [],
  };
}

function lose(error) {
  const isLocked = error instanceof Locked;
  if (isLocked) announce({ tone: "bad", text: "This page needs its link" }, hasSecret() ? RESTARTED : error.message);
  else announce({ tone: "bad", text: error.message }, state && GONE);
  state = isLocked ? null : state && outdated(state);
  document.body.classList.toggle("blank", !state);
  stopReading();
}

/** The server holds each request until it has news. */
async function follow() {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const { topic, troubled, page, group } = view();
  const query = { topic, troubled, page, group, groups: openTab() === "groups" };
  let after = null;
  while (!signal.aborted) {
    try {
      const fresh = await getPromptly("state", { ...query, after }, signal);
      const hasRecovered = !state || state.isLost || (state.headline.tone !== "good" && fresh.headline.tone === "good");
      if (hasRecovered) clearRefusal();
      [state, after] = [fresh, fresh.version];
      announce(state.headline);
      document.body.classList.remove("blank");
    } catch (error) {
      if (signal.aborted) return;
      lose(error);
      after = null;
    }
    drawAll();
    await new Promise((resolve) => setTimeout(resolve, after === null ? RETRY_MS : LEAST_PAUSE_MS));
  }
}

function show() {
  const tab = openTab();
  for (const button of document.querySelectorAll("nav button")) {
    button.setAttribute("aria-current", button.dataset.tab === tab);
    byId(button.dataset.tab).hidden = button.dataset.tab !== tab;
  }
  byId("troubled").checked = Boolean(view().troubled);
  resetRecords();
  follow();
}

onClick(document.body, "tab", ({ tab }) => go({ tab }));
onClick(byId("map"), "topic", ({ topic, partition }) => openPartition(topic, partition));
onClick(byId("map-panel"), "action", ({ subject, action }) => press(subject, action, drawAll));
onClick(byId("pager"), "page", ({ page }) => go({ page: Number(page) }));
byId("overview").addEventListener("click", (event) => go({ page: Math.floor(indexAt(event) / state.pageSize) }));
byId("topic").addEventListener("change", ({ target }) => go({ topic: target.value, page: 0 }));
byId("troubled").addEventListener("change", ({ target }) => go({ troubled: target.checked, page: 0 }));
onView(show);
show();
