// Builds and updates elements. A string only ever becomes a text node, so no data can turn into markup.

export const byId = (id) => document.getElementById(id);
export const number = (value) => (value == null ? "–" : value.toLocaleString("en-US"));
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capital = (word) => word[0].toUpperCase() + word.slice(1);
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

const SVG = new Set(["svg", "path", "line"]);

/** h("td.lag.late", {title: "..."}, child, ...). Attributes and children that are false or null are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** Gives `parent` these children by changing those it has, so that a click, focus or selection survives. */
export function draw(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.nodeName !== node.nodeName || node instanceof Text) old.replaceWith(node);
    else {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      draw(old, ...node.childNodes);
    }
  });
}

/** Redraws a <select> from [value, label] pairs. */
export function drawOptions(select, options, chosen) {
  draw(select, options.map(([value, label]) => h("option", { value }, label)));
  if (select.value !== chosen) select.value = chosen;
}

/** A button that is off keeps the keyboard's focus, which a `disabled` one would lose. */
export const button = (label, attributes, isOff = false) =>
  h("button", { type: "button", ...attributes, "aria-disabled": isOff }, label);

/** Calls `handle` with the data attributes of whichever element with `data-NAME` is clicked in `parent`. */
export function onClick(parent, name, handle) {
  parent.addEventListener("click", (event) => {
    const target = event.target.closest(`[data-${name}]`);
    if (target && !target.hasAttribute("aria-disabled")) handle({ ...target.dataset });
  });
}

/** Bytes, as the server's `preview` describes them. */
export function bytes(shown) {
  if (!shown) return h("i.note", null, "null");
  if (!shown.size) return h("i.note", null, "empty");
  const notes = [shown.schemaId != null && `schema ${shown.schemaId}`, shown.isHex && "hex", shown.isCut && `the start of ${number(shown.size)} bytes`].filter(Boolean);
  return [notes.length > 0 && h("i.note", null, `${notes.join(", ")} `), h("code", null, shown.text)];
}

const present = (children) => children.flat(Infinity).filter((child) => child !== false && child != null);
