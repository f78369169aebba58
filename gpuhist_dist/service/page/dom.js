// Making elements, and bringing those on the page up to date.
// A string only ever becomes a text node or an attribute, so users' text is never parsed as HTML.

const present = (children) => children.flat(Infinity).filter((one) => one != null && one !== false);

function fill(node, attributes, children) {
  node.handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = node.handlers[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

export const element = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svgElement = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const muted = (text, tag = "span") => element(tag, { class: "muted" }, text);

export const heading = (text) => element("h1", { tabindex: -1 }, text);

export const card = (title, ...children) =>
  element("section", { class: "card" }, element("h2", {}, title), children);

// A table that scrolls sideways by itself in a narrow window, also by keyboard.
export function scrollingTable(label, headings, rows) {
  const head = element("tr", {}, headings.map((one) => element("th", { scope: "col" }, one)));
  const table = element("table", {}, element("thead", {}, head), element("tbody", {}, rows));
  return element("div", { class: "scrolls", tabindex: 0, role: "region", "aria-label": label }, table);
}

// Gives `parent` these children, by changing only what differs. An element that stays keeps its
// focus, its selection and a click that has begun. Those with a `data-key` are matched by it.
export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, present(children).map((one) => (one instanceof Node ? one : new Text(one))));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, wanted) {
  const old = new Map();
  for (const node of parent.childNodes) {
    if (!old.has(identity(node))) old.set(identity(node), []);
    old.get(identity(node)).push(node);
  }
  const kept = wanted.map((node) => old.get(identity(node))?.shift());
  for (const node of [...old.values()].flat()) node.remove();
  let next = parent.firstChild;
  wanted.forEach((fresh, index) => {
    const node = kept[index] ?? fresh;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (node !== fresh) patchNode(node, fresh);
  });
}

function patchNode(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const { name } of [...node.attributes]) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of Object.keys({ ...node.handlers, ...fresh.handlers })) {
    node[name] = fresh.handlers[name] ?? null;
  }
  node.handlers = fresh.handlers;
  if (node.type === "checkbox") node.checked = fresh.checked;
  patchChildren(node, [...fresh.childNodes]);
}
