// Consumer groups: who reads what, and how far behind each is. The worst come first.

import { button, byId, counted, draw, h, number, onClick } from "./dom.js";
import { go } from "./view.js";

const COLUMNS = ["Partition", "Committed", "End", "Lag", "Member"];

function partitionRow({ name, committed, end, lag, member }) {
  return h(`tr.${lag === 0 ? "" : "behind"}`, null,
    h("th", { scope: "row" }, name),
    h("td", null, committed == null ? "no commit" : number(committed)),
    h("td", null, number(end)),
    h("td", null, h("b", null, number(lag))),
    h("td.member", null, member ?? "No member"));
}

function memberRow({ id, client, partitionCount }) {
  return h("li", null, h("b", null, client), ` · ${counted(partitionCount, "partition")}`, h("small", null, id));
}

function reasons({ isCurrent, uncommitted, held, transactions }) {
  const holder = transactions.length ? `the open transaction of ${transactions.join(", ")}` : "an open transaction";
  return [
    !isCurrent && "Its coordinator or a leader does not answer. This is how it last stood.",
    uncommitted > 0 && `It has never committed in ${counted(uncommitted, "partition")} with records to read.`,
    held > 0 && `${counted(held, "more record")} held back by ${holder}.`,
  ].filter(Boolean);
}

function group(group) {
  const { id, key, type, state, protocol, generation, coordinator, lag, members, partitions, partitionCount, isOpen } = group;
  const round = `${type === "consumer" ? "epoch" : "generation"} ${generation}`;
  const facts = [`${type} protocol`, protocol, round, `coordinated by broker ${coordinator}`].filter(Boolean);
  const warnings = reasons(group);
  const tone = !warnings.length && { Stable: "good", Empty: "idle" }[state];
  return h("article", null,
    h("div.title", null,
      h("h3", null, id),
      h(`span.state.${tone || "warn"}`, null, group.isCurrent ? state : "Unknown"),
      h("span.note", null, facts.join(" · ")),
      h("b.lag", null, `Lag ${lag == null ? "unknown" : number(lag)}`)),
    h("div", null, warnings.map((text) => h("p.reason.warn", null, text))),
    h("ul.members", null, members.map(memberRow)),
    h("table", { hidden: !partitionCount },
      h("thead", null, h("tr", null, COLUMNS.map((name) => h(`th.${name.toLowerCase()}`, { scope: "col" }, name)))),
      h("tbody", null, partitions.map(partitionRow))),
    isOpen
      ? button("Show only the worst", { "data-group": "" })
      : partitionCount > partitions.length && button(`Show all ${counted(partitionCount, "partition")}`, { "data-group": key }));
}

export function drawGroups({ groups, groupCount, isCurrent }) {
  draw(byId("groups"),
    groups.map(group),
    groupCount > groups.length && h("p.empty", null, `${counted(groupCount - groups.length, "more group")} not shown.`),
    !groups.length && !groupCount && h("p.empty", null, isCurrent && groupCount === 0 ? "No consumer groups yet." : "The groups are not known."));
}

onClick(byId("groups"), "group", ({ group }) => go({ group }));
