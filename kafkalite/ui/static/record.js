// The two dialogs: one whole record, and a new one to send.

import { get, post } from "./api.js";
import { button, byId, bytes, counted, draw, h, number, onClick } from "./dom.js";

let shown = null; // the whole record, and the name of its files
let sending = null; // the topic, and what to do once a record is sent

const bytesOf = (field) => Uint8Array.from(atob(field.base64), (character) => character.charCodeAt(0));

function part(name, field) {
  return h("section", { id: `whole-${name.toLowerCase()}` },
    h("div.toolbar", null,
      h("h2", null, name),
      field?.size > 0 && [
        h("span.note", null, counted(field.size, "byte")),
        button("Copy", { "data-copy": name.toLowerCase(), title: "Copies it as text, or as hex if it is not UTF-8" }),
        button("Download", { "data-download": name.toLowerCase(), title: "Saves its bytes as they are stored" }),
      ]),
    field?.problem && h("p.reason.warn", null, field.problem),
    h("pre", { tabindex: 0 }, bytes(field)));
}

export async function openRecord(topic, partition, offset) {
  const mine = (shown = { name: `${topic.name}-${partition}-${offset}` });
  draw(byId("whole-title"), `${topic.name}-${partition} at offset ${number(Number(offset))}`);
  draw(byId("whole-body"), h("p.empty", null, "Reading…"));
  draw(byId("whole-status"));
  byId("whole").showModal();
  try {
    const { key, value, headers, timestamp } = Object.assign(mine, await get("record", { topic: topic.name, topicId: topic.id, partition, offset }));
    if (mine !== shown) return;
    draw(byId("whole-body"),
      h("p.note", null, `Timestamp ${timestamp}, which is ${new Date(timestamp).toJSON() ?? "no date"}`),
      part("Key", key),
      part("Value", value),
      headers.length > 0 && [
        h("h2", null, counted(headers.length, "header")),
        h("dl", null, headers.map(([name, each]) => [h("dt", null, name), h("dd", null, bytes(each))])),
      ]);
  } catch (error) {
    if (mine === shown) draw(byId("whole-body"), h("p.empty.error", null, error.message));
  }
}

export function openSender(topic, onSent) {
  sending = { topic, onSent };
  draw(byId("sender-title"), `Send to ${topic.name}`);
  draw(byId("sender-status"));
  byId("sender").showModal();
}

onClick(byId("whole"), "copy", ({ copy }) => {
  const field = shown[copy];
  const text = field.decoded ?? (field.isHex ? field.text : new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytesOf(field)));
  navigator.clipboard.writeText(text).then(() => `Copied the ${copy}`, (error) => error.message).then((word) => draw(byId("whole-status"), word));
});

onClick(byId("whole"), "download", ({ download }) => {
  const href = URL.createObjectURL(new Blob([bytesOf(shown[download])], { type: "application/octet-stream" }));
  h("a", { href, download: `${shown.name}.${download}` }).click();
  URL.revokeObjectURL(href);
});

onClick(document.body, "close", ({ close }) => byId(close).close());

byId("sender-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (sending.isBusy) return;
  const mine = Object.assign(sending, { isBusy: true });
  const { key, value, headers, partition, tombstone } = Object.fromEntries(new FormData(event.target));
  draw(byId("sender-status"), "Sending…");
  try {
    await post("send", { topic: mine.topic.name, key, value: tombstone ? null : value, headers, partition });
    byId("sender").close();
    mine.onSent();
  } catch (error) {
    draw(byId("sender-status"), h("span.error", null, error.message));
    mine.isBusy = false;
  }
});
