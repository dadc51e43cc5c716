// What has happened, newest first.

import { byId, clock, draw, h, number } from "./dom.js";

const FRESH_MS = 8000;
const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${number(Math.round(ms / 100) / 10)} s`);

function entry({ time, kind, text, detail, tookMs }, now) {
  return h(`li.${kind}${now - time < FRESH_MS ? ".fresh" : ""}`, null,
    h("b", null, text),
    h("div", null,
      h("time", null, clock(time)),
      tookMs != null && h("span.took", { title: "From the old one's falling silent until the page saw this" }, `in ${duration(tookMs)}`),
      detail && h("span.detail", null, detail)));
}

export function drawTimeline({ events, now }) {
  const quiet = h("li.quiet", null, "Elections and changes to the ISR appear here.");
  draw(byId("timeline"), events.length ? events.map((event) => entry(event, now)) : quiet);
}
