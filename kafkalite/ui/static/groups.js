// Consumer groups: who reads what, and how far behind each is.

import { byId, counted, draw, h, number } from "./dom.js";

function member({ id, client, partitions, partitionCount }) {
  return h("div.member", null,
    h("div.who", null, id ? [h("b", null, client), h("small", { title: id }, id)] : h("i.note", null, "No member")),
    h("div.assigned", null,
      partitions.map(({ name, committed, lag }) =>
        h("span.chip", null, h("b", null, name), committed == null ? "no commit" : `at ${number(committed)} · lag ${number(lag)}`)),
      partitionCount > partitions.length && h("i.note", null, `and ${number(partitionCount - partitions.length)} more`),
      partitionCount === 0 && h("i.note", null, "No partitions")));
}

function group({ id, state, protocol, generation, coordinator, lag, members }) {
  const facts = [protocol, `generation ${generation}`, `coordinated by broker ${coordinator}`].filter(Boolean);
  return h("article", null,
    h("div.title", null,
      h("h3", null, id),
      h(`span.state.${{ Stable: "good", Empty: "idle" }[state] ?? "warn"}`, null, state),
      h("span.note", null, facts.join(" · ")),
      h("b.lag", null, `Lag ${number(lag)}`)),
    members.map(member));
}

export function drawGroups({ groups, groupCount }) {
  draw(byId("groups"),
    groups.map(group),
    groupCount > groups.length && h("p.empty", null, `${counted(groupCount - groups.length, "more group")} not shown.`),
    !groupCount && !groups.length && h("p.empty", null, "No consumer groups yet."));
}
