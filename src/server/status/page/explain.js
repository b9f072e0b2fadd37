// The panel that explains a call, follows its counters, and offers what can be done about it.

import { blockButton, raiseButton, removeButton, resetButton } from "./actions.js";
import { get } from "./client.js";
import { button, byId, code, dialogById, dotted, element, key, note, onSubmit } from "./dom.js";
import { duration, ending, number, shortened, storeName } from "./format.js";
import { tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";
import { state } from "./state.js";
import { followUsage } from "./usage.js";

/** @import { Caller, Counter, Explanation, Limit, Walk } from "./types.js" */

const panel = dialogById("panel");

/** @type {?{domain: string, descriptor: string[]}} What was last asked, whatever the form holds by now. */
let call = null;
/** @type {?Element} */
let opener = null;

/** @param {Caller} caller */
export function callerButton({ domain, descriptor }) {
  const explainCaller = () => {
    byId("domain").value = domain;
    byId("descriptors").value = descriptor;
    openPanel("panel-title");
    explain();
  };
  return button("caller.name", explainCaller, { title: descriptor }, shortened(descriptor));
}

/** @param {string} focused */
function openPanel(focused) {
  opener = document.activeElement;
  panel.show();
  byId(focused).focus();
}

function closePanel() {
  panel.close();
  if (opener instanceof HTMLElement) opener.focus();
}

function explain() {
  const lines = byId("descriptors").value.split("\n");
  call = { domain: byId("domain").value, descriptor: lines.filter((line) => line.trim()) };
  // The last caller's buttons must not stand under this one's name.
  for (const id of ["verdict", "explanation", "explanation-problem"]) draw(id);
  followUsage(null);
  void refresh();
}

/** @param {Counter} counter */
function counterLines({ used, remaining, reset_seconds, fits, locked, over_share }) {
  const [byAll, ofShare] = over_share === undefined ? ["", ""] : [" by all callers", " of this one's share"];
  const counts = `${number(used)} used${byAll}, ${number(remaining)} remaining${ofShare}`;
  const words = `${counts}, resets in ${duration(reset_seconds)}`;
  const colour = fits ? "admitted" : "refused";
  return [
    element(`progress.${colour}`, { value: used, max: used + remaining || 1, "aria-hidden": "true" }),
    element(`p.${fits ? "" : "refused"}`, locked && "Locked out: ", words),
  ];
}

/** @param {string} domain @param {Walk} walk @param {Limit} limit */
const limitBlock = (domain, walk, limit) =>
  element(
    "div.counter",
    tally(element("span", limit.description), limit.algorithm && raiseButton(domain, walk, limit)),
    ...(limit.counter ? counterLines(limit.counter) : []),
  );

/** @param {string} domain @param {Walk} walk */
function walkBlock(domain, walk) {
  const overrides = (walk.overrides ?? []).map(({ id, summary, until, reason }) =>
    element(
      "div.counter",
      key(id),
      tally(element("span", `Override: ${summary}`), removeButton(id, summary)),
      note(...dotted(ending(until), reason && element("q", reason), code(id))),
    ),
  );
  return element(
    "div.walk",
    key(walk.descriptor),
    tally(code(shortened(walk.descriptor)), walk.outcome !== "unknown_domain" && blockButton(domain, walk)),
    note(walk.summary),
    ...walk.limits.map((limit) => limitBlock(domain, walk, limit)),
    ...overrides,
  );
}

/** @param {Explanation} explanation */
function show(explanation) {
  const { domain, admitted, exempt, blocked, store_trouble, descriptors } = explanation;
  const verdict = admitted ? "admitted" : "refused";
  const cause = blocked && !admitted ? ", since it is blocked" : exempt ? ", since it is exempt" : "";
  draw("verdict", element(`span.${verdict}`, `This call would be ${verdict}${cause}`));
  const store = state.status && storeName(state.status.store);
  const hasCounters = descriptors.some(({ limits }) => limits.some(({ counter }) => counter));
  draw(
    "explanation",
    store_trouble && element("p.shadowed", `${store} is unavailable, so these are not its figures`),
    ...descriptors.map((walk) => walkBlock(domain, walk)),
    hasCounters && resetButton(explanation),
  );
  followUsage(explanation);
}

const refresh = pollSection("explanation", {
  wanted: () => panel.open && !!call,
  load: () => get("explain", { ...call }),
  show,
});

onSubmit("explain", explain);
byId("descriptors").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("descriptors").form?.requestSubmit();
});
byId("open-panel").addEventListener("click", () => {
  openPanel("domain");
  void refresh();
});
byId("close-panel").addEventListener("click", closePanel);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && panel.open && !dialogById("confirm").open) closePanel();
});
// The panel gives way when the keyboard reaches something behind it.
byId("main").addEventListener("focusin", ({ target }) => {
  const isCovered = target instanceof Element && target.getBoundingClientRect().left >= panel.offsetLeft;
  if (!panel.open || !isCovered) return;
  panel.close();
  if (target instanceof HTMLElement) target.focus();
});
