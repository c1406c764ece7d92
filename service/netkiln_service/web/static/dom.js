// Builds elements. A string always becomes a text node, never markup.

const renderable = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...renderable(children));
  return element;
}

export const el = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sameTagAndAttributes = (a, b) => a.cloneNode().isEqualNode(b.cloneNode());

/** Replaces only what differs, so that a live page keeps its focus and scroll, and a click is not lost. */
export function show(parent, ...children) {
  const newNodes = [...el("div", {}, children).childNodes];
  const oldNodes = [...parent.childNodes];
  newNodes.forEach((node, index) => {
    const oldNode = oldNodes[index];
    if (!oldNode) parent.append(node);
    else if (oldNode.isEqualNode(node)) return;
    else if (node.firstElementChild && sameTagAndAttributes(oldNode, node)) show(oldNode, [...node.childNodes]);
    else oldNode.replaceWith(node);
  });
  oldNodes.slice(newNodes.length).forEach((node) => node.remove());
}
