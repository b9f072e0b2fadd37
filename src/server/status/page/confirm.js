// Asks before anything is changed, and says how it went.

import { ApiError, causeOf } from "./client.js";
import { byId, dialogById, element, focusHeadingOf, onSubmit, withCode } from "./dom.js";
import { draw } from "./patch.js";
import { refreshAll } from "./poll.js";

/** @import { Attributes, Child } from "./dom.js" */

/**
 * @typedef {object} Action
 * @property {string} title
 * @property {string} verb What the button that confirms it says.
 * @property {Child[]} body What it will do, and its fields.
 * @property {(values: Record<string, string>) => Promise<string | Action>} run Gives the outcome in words, or
 *   what to offer next.
 */

const OUTCOME_SHOWN_MS = 8000;

const dialog = dialogById("confirm");
const form = /** @type {HTMLFormElement} */ (dialog.querySelector("form"));

/** @type {?Action} */
let offered = null;
/** @type {?Action} */
let running = null;
let outcomeTimer = 0;
/** @type {?Element} The part of the page whose button opened the dialog. */
let origin = null;

/** @param {string} label @param {Attributes} attributes */
export const field = (label, attributes) =>
  element("label", label, element("input", { autocomplete: "off", spellcheck: "false" }, attributes));

/** @param {Action} action */
export function offer(action) {
  offered = action;
  if (!dialog.open) origin = document.activeElement?.closest("section, dialog") ?? null;
  byId("confirm-title").textContent = action.title;
  byId("confirm-yes").textContent = action.verb;
  byId("confirm-problem").textContent = "";
  byId("confirm-body").replaceChildren(element("div.fields", ...action.body));
  if (!dialog.open) dialog.showModal();
  const first = form.querySelector("[autofocus]") ?? byId("confirm-no");
  if (first instanceof HTMLElement) first.focus();
  if (first instanceof HTMLInputElement) first.select();
}

/** @param {string} text */
export function showOutcome(text) {
  draw("outcome", ...withCode(text));
  clearTimeout(outcomeTimer);
  outcomeTimer = setTimeout(() => draw("outcome"), OUTCOME_SHOWN_MS);
}

/** @param {Action} action */
async function run(action) {
  const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const isStillOffered = () => dialog.open && offered === action;
  running = action;
  byId("confirm-problem").textContent = "Waiting for the service…";
  try {
    const outcome = await action.run(values);
    if (typeof outcome === "string") {
      showOutcome(outcome);
      if (isStillOffered()) dialog.close();
    } else if (isStillOffered()) {
      offer(outcome);
    } else {
      showOutcome(`${outcome.title}.`);
    }
  } catch (error) {
    const doubt = error instanceof ApiError ? "" : ", so the change may or may not have been made";
    const text = `${action.verb} failed: ${causeOf(error)}${doubt}.`;
    if (isStillOffered()) byId("confirm-problem").textContent = text;
    else showOutcome(text);
  }
  if (running === action) running = null;
  refreshAll();
}

onSubmit("confirm-form", () => {
  if (offered && offered !== running) void run(offered);
});
byId("confirm-no").addEventListener("click", () => dialog.close());
// The button that opened it may have gone with its row.
dialog.addEventListener("close", () => {
  const focused = document.activeElement;
  if (!dialog.open && (focused === document.body || dialog.contains(focused))) focusHeadingOf(origin);
});
