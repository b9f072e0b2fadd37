// Updates the page in place, so that new figures take no focus, selection or click from the reader.

import { byId, focusHeadingOf } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** How long after the pointer's last move the rows under it keep their order. */
const AIMING_MS = 2500;
const LONGEST_CLICK_MS = 1000;

/** @type {{target: Node, until: number} | null} */
let pointer = null;
/** @type {Map<string, Child[]> | null} What waits for the end of a click. */
let postponed = null;
let clickTimer = 0;

/** Makes an element's children look like these. @param {string} id @param {Child[]} children */
export function draw(id, ...children) {
  if (postponed) {
    postponed.set(id, children);
    return;
  }
  const wanted = document.createDocumentFragment();
  for (const child of children) if (child) wanted.append(child);
  const focused = document.activeElement;
  patchChildren(byId(id), wanted);
  if (focused && !focused.isConnected) focusHeadingOf(byId(id).closest("section, dialog"));
}

/** @param {Node} parent */
function childrenByKey(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  const entries = [...parent.childNodes].map((node) => {
    const own = node instanceof Element ? (node.getAttribute("data-key") ?? node.classList[0] ?? "") : "";
    const name = `${node.nodeName} ${own}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return /** @type {const} */ ([`${seen.get(name)} ${name}`, node]);
  });
  return new Map(entries);
}

/** @param {Node} node */
function isInUse(node) {
  const selection = getSelection();
  const selected = selection?.isCollapsed === false && selection.containsNode(node, true);
  return selected || node.contains(document.activeElement);
}

/** @param {Element} list */
const isAimedAt = (list) => !!pointer && performance.now() < pointer.until && list.contains(pointer.target);

/** @param {Element} parent @param {Node} wanted */
function patchChildren(parent, wanted) {
  const leftOver = childrenByKey(parent);
  const nodes = [...childrenByKey(wanted)].map(([name, fresh]) => {
    const present = leftOver.get(name);
    leftOver.delete(name);
    if (present) patch(present, fresh);
    return present ?? fresh;
  });

  // Rows of a ranked list come, go and swap places by themselves, so one that the reader is at stays, as `gone`.
  const ranked = parent.classList.contains("ranked");
  const aimedAt = ranked && isAimedAt(parent);
  for (const node of leftOver.values()) {
    if (ranked && node instanceof HTMLElement && node.dataset.key && (aimedAt || isInUse(node))) {
      node.classList.add("gone");
      nodes.splice([...parent.childNodes].indexOf(node), 0, node);
    } else {
      node.remove();
    }
  }
  if (aimedAt) parent.append(...nodes.filter((node) => node.parentNode !== parent));
  else arrange(parent, nodes);
}

/**
 * A node that is moved loses its focus and selection, so the others move around it.
 * @param {Element} parent @param {Node[]} nodes
 */
function arrange(parent, nodes) {
  /** @type {Node | null} */
  let next = null;
  for (const node of nodes.toReversed()) {
    const stays = node.parentNode === parent && (node.nextSibling === next || isInUse(node));
    if (!stays) parent.insertBefore(node, next);
    next = node;
  }
}

/** @param {Node} present @param {Node} fresh */
function patch(present, fresh) {
  if (present instanceof Text && fresh instanceof Text) patchText(present, fresh.data);
  if (!(present instanceof Element && fresh instanceof Element)) return;
  for (const name of present.getAttributeNames()) {
    // Whether details are open is up to the reader.
    if (name !== "open" && !fresh.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  if (present instanceof HTMLElement && fresh instanceof HTMLElement) present.onclick = fresh.onclick;
  patchChildren(present, fresh);
}

/** Replaces only what differs, which keeps a selection in the rest. @param {Text} node @param {string} text */
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

/** @param {number} delay */
function resumeAfter(delay) {
  clearTimeout(clickTimer);
  clickTimer = setTimeout(() => {
    const waiting = postponed ?? [];
    postponed = null;
    for (const [id, children] of waiting) draw(id, ...children);
  }, delay);
}

/** @param {PointerEvent} event */
function followPointer({ target, buttons }) {
  pointer = target instanceof Node ? { target, until: buttons ? Infinity : performance.now() + AIMING_MS } : null;
}

addEventListener("pointermove", followPointer);
addEventListener("keydown", () => {
  pointer = null;
});
// A click is lost if its target moves between press and release.
addEventListener("pointerdown", (event) => {
  followPointer(event);
  postponed ??= new Map();
  resumeAfter(LONGEST_CLICK_MS);
});
for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
  addEventListener(type, (event) => {
    followPointer(event);
    resumeAfter(0);
  });
}
