// Throughput and lag over the last minute, with a line at each election.

import { byId, draw, h } from "./dom.js";

const SPAN_MS = 60_000;
const SMOOTHED = 3; // samples, since a producer's batches come in bursts
const PLOTS = [
  { column: 1, title: "Records a second", tone: "throughput", smooth: true },
  { column: 2, title: "Replica lag", tone: "replica-lag" },
  { column: 3, title: "Consumer lag", tone: "group-lag" },
];
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 }).format;
const figure = (value) => (value < 100_000 ? Math.round(value).toLocaleString("en-US") : short(value));

/** The round number at the top of the scale. */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(10, most)));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= most);
}

function plot({ column, title, tone, smooth }, { samples, events, now }) {
  const x = (time) => (100 - ((now - time) / SPAN_MS) * 100).toFixed(2);
  const recent = samples.filter((sample) => now - sample[0] <= SPAN_MS && sample[column] != null);
  const top = ceiling(Math.max(0, ...recent.map((sample) => sample[column])));
  const points = recent.map((sample) => `${x(sample[0])},${(100 - (sample[column] / top) * 100).toFixed(2)}`).join(" ");
  const isKnown = samples.at(-1)?.[column] != null;
  const last = recent.slice(smooth ? -SMOOTHED : -1).map((sample) => sample[column]);
  const elections = events.filter((event) => event.kind === "election" && now - event.time <= SPAN_MS);
  return h(`figure.panel.${tone}`, null,
    h("figcaption", null, h("h2", null, title), h("b", null, isKnown && last.length ? figure(last.reduce((a, b) => a + b) / last.length) : "–")),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
      h("path.scale", { d: "M0,0 H100 M0,100 H100" }),
      recent.length > 1 && [
        h("path.area", { d: `M${x(recent[0][0])},100 ${points} V100 Z` }),
        h("path.curve", { d: `M${points}` }),
      ],
      elections.map(({ time }) => h("line.election", { x1: x(time), x2: x(time), y1: 0, y2: 100 }))),
    h("div.axis", null, h("span", null, "Last minute"), h("span", null, `0 to ${short(top)}`)));
}

export function drawPlots(state) {
  draw(byId("plots"), PLOTS.map((each) => plot(each, state)));
}
