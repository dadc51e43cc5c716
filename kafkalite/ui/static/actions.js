// The buttons that change the cluster. Each keeps its place, and a double click on one is a single press.

import { post } from "./api.js";
import { button, byId, capital, draw, h } from "./dom.js";

const SETTLE_MS = 700; // longer than a double click

const PLACES = [["kill", "start"], ["pause", "resume"], ["isolate", "rejoin"], ["restart"]];
const MEANINGS = {
  kill: "Ends the broker's process at once, as a crash would. Its partitions elect new leaders.",
  start: "Starts the broker again. It catches up, and rejoins the in-sync replicas.",
  pause: "Freezes the process, as a long stall would. The cluster notices when its ZooKeeper session expires.",
  resume: "Lets the frozen process go on.",
  isolate: "Cuts the broker off from ZooKeeper and the other brokers, but not from clients.",
  rejoin: "Mends the broker's network.",
  restart: "Hands the broker's leaderships over, stops it cleanly and starts it.",
};

const settling = new Set(); // the subjects of presses that are under way, or have only just ended

export const isSettling = (subject) => settling.has(subject);

/** Posts to `subject/action`. `redraw` is called whenever the subject's buttons go off or on. */
export async function press(subject, action, redraw) {
  settling.add(subject);
  clearRefusal();
  redraw();
  await post(`${subject}/${action}`).catch((error) => draw(byId("refusal"), error.message));
  setTimeout(() => {
    settling.delete(subject);
    redraw();
  }, SETTLE_MS);
}

export const clearRefusal = () => draw(byId("refusal"));

export function brokerButtons({ id, actions, isBusy, status }, { traffic }) {
  const subject = `brokers/${id}`;
  return PLACES.map((place) => {
    const action = place.find((each) => actions.includes(each)) ?? place[0];
    const isOff = !actions.includes(action) || isBusy || isSettling(subject) || status === "unknown";
    const isSuggested = !isOff && traffic?.next?.broker === id && traffic.next.action === action;
    const attributes = { "data-subject": subject, "data-action": action, title: MEANINGS[action], class: isSuggested && "suggested" };
    return button(capital(action), attributes, isOff);
  });
}

draw(byId("meanings"), Object.entries(MEANINGS).map(([action, meaning]) => [h("dt", null, capital(action)), h("dd", null, meaning)]));
