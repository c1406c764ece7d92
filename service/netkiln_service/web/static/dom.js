// Builds elements. A string always becomes a text node, never markup.

// Drops false, null, undefined and "", so that callers can write an optional child as `condition && child`.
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

/**
 * Sets the children of `parent`, or empties it if none are passed. Only nodes that differ are replaced, so that a
 * page that polls keeps its focus and scroll position, and a button is not swapped in the middle of a click.
 */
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
