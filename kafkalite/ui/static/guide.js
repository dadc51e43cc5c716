// A first minute: where the cluster is, sample traffic with its audit, and what to try next.

import { isSettling } from "./actions.js";
import { button, byId, draw, h, number } from "./dom.js";

function welcome({ addresses, traffic }) {
  const facts = {
    "Kafka clients": addresses.kafka,
    "gRPC clients": addresses.grpc,
    "Write a record": `echo hello | kafkalite produce greetings --servers ${addresses.grpc.split(",")[0]}`,
  };
  return [
    h("h3", null, "No topics yet"),
    h("p", null, `Point a client at the cluster${traffic ? ", or start sample traffic and then kill a broker under it" : ""}.`),
    h("dl", null, Object.entries(facts).map(([name, text]) => text && [h("dt", null, name), h("dd", null, h("code", null, text))])),
  ];
}

function advice({ isRunning, problem, next, topic }) {
  if (problem) return h("span.error", null, problem);
  if (!isRunning || !next) return null;
  return next.action === "kill"
    ? `Broker ${next.broker} leads ${topic}-0. Press its Kill, and see whether any go missing.`
    : `Press Start on broker ${next.broker}, and watch it catch up.`;
}

function sample(traffic, isCurrent) {
  const { isRunning, audit, topic } = traffic;
  const title = isRunning ? "Stops writing, and reads what is left" : `Writes orders to ${topic}, reads them in a group, and checks each one`;
  const attributes = { "data-subject": "traffic", "data-action": isRunning ? "stop" : "start", title, class: !audit && "suggested" };
  const figure = (name, isFault) =>
    h(`span.figure.${isFault && audit[name] ? "error" : ""}`, { id: `audit-${name}` }, h("b", null, number(audit[name])), ` ${name}`);
  return [
    button(`${isRunning ? "Stop" : "Start"} sample traffic`, attributes, !isCurrent || isSettling("traffic")),
    audit && [figure("acknowledged"), figure("read"), figure("missing", true), figure("repeated", true)],
    isCurrent && h("span.advice", null, advice(traffic)),
  ];
}

export function drawGuide(state, { topic, troubled }) {
  const isEmpty = state.isCurrent && !topic && !troubled && !state.partitions.length;
  byId("map-panel").classList.toggle("welcoming", isEmpty);
  draw(byId("welcome"), isEmpty && welcome(state));
  draw(byId("traffic"), state.traffic && sample(state.traffic, state.isCurrent));
}
