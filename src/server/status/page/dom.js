// Makes elements. Text only ever enters them as text nodes.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} id */
export const dialogById = (id) => /** @type {HTMLDialogElement} */ (document.getElementById(id));

/**
 * @template {Element} E
 * @param {E} made @param {string[]} classes @param {(Child | Attributes)[]} parts
 */
function assemble(made, classes, parts) {
  for (const name of classes.filter(Boolean)) made.classList.add(name);
  for (const part of parts) {
    if (!part) continue;
    if (typeof part === "string" || part instanceof Node) made.append(part);
    else for (const [name, value] of Object.entries(part)) made.setAttribute(name, String(value));
  }
  return made;
}

/** @param {string} name `tag.class.class` @param {(Child | Attributes)[]} parts */
export function element(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  return assemble(document.createElement(tag), classes, parts);
}

/** @param {string} name `tag.class.class` @param {(Child | Attributes)[]} parts */
export function svgElement(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  return assemble(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

/** What tells an element from its siblings between one drawing and the next. @param {unknown[]} parts */
export const key = (...parts) => ({ "data-key": JSON.stringify(parts) });

/** @param {string} classes `class.class` @param {() => void} onclick @param {(Child | Attributes)[]} parts */
export const button = (classes, onclick, ...parts) =>
  Object.assign(element(`button.${classes}`, { type: "button" }, ...parts), { onclick });

/** @param {(Child | Attributes)[]} parts */
export const note = (...parts) => element("p.quiet", ...parts);

/** @param {string} text */
export const code = (text) => element("code", text);

/** Leaves out the parts that are absent. @param {Child[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).flatMap((part, at) => (at ? [" · ", part] : [part]));

/** The service's messages put names between backticks. @param {string} text */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? code(part) : part));

/** @param {string} id @param {() => void} listener Called when the reader pauses in typing. */
export function onTyping(id, listener) {
  let timer = 0;
  byId(id).addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(listener, 200);
  });
}

/** @param {string} id @param {() => void} listener */
export function onSubmit(id, listener) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    listener();
  });
}

/** Gives the keyboard a place to go on from, when what had the focus has gone. @param {?Element} part */
export function focusHeadingOf(part) {
  const heading = part?.querySelector("h2");
  if (!heading) return;
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
}
