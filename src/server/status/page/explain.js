// The panel that explains a call, follows its counters, and offers what can be done about it.

import { blockButton, isCredit, partIn, raiseButton, removeButton, resetButton } from "./actions.js";
import { get } from "./client.js";
import { button, byId, code, dialogById, dotted, element, key, note, onSubmit } from "./dom.js";
import { duration, ending, number, shortened, storeName } from "./format.js";
import { tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";
import { state } from "./state.js";
import { followUsage } from "./usage.js";

/** @import { Caller, Counter, Explanation, Limit, RequestView, Walk } from "./types.js" */

const panel = dialogById("panel");

/** @param {Walk | RequestView} view */
const inDomain = ({ domain, summary }) => (domain ? `in ${domain}: ${summary}` : summary);

/** @type {?{domain: string, descriptor: string[]}} What was last asked, whatever the form holds by now. */
let call = null;
/** @type {?Element} */
let opener = null;

/** @param {Caller} caller @param {string} [name] */
export function callerButton({ domain, descriptor }, name = descriptor) {
  const explainCaller = () => {
    byId("domain").value = domain;
    byId("descriptors").value = descriptor;
    openPanel("panel-title");
    explain();
  };
  return button("caller.name", explainCaller, { title: name }, shortened(name));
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

/** @param {Limit} limit @param {Counter} counter */
function counterLines(limit, { used, held, remaining, reset_seconds, fits, locked, over_share }) {
  const [byAll, ofShare] = over_share === undefined ? ["", ""] : [" by all callers", " of this one's share"];
  const estimates = held === undefined ? "" : ` (${number(held)} held as estimates)`;
  const counts = `${number(used)} used${byAll}${estimates}, ${number(remaining)} remaining${ofShare}`;
  const words = `${counts}, ${isCredit(limit) ? "never resets" : `resets in ${duration(reset_seconds)}`}`;
  const colour = fits ? "admitted" : "refused";
  return [
    element(`progress.${colour}`, { value: used, max: used + remaining || 1, "aria-hidden": "true" }),
    element(`p.${fits ? "" : "refused"}`, locked && "Locked out: ", words),
  ];
}

/** @param {Explanation} explanation @param {Walk} walk @param {Limit} limit */
const limitBlock = (explanation, walk, limit) =>
  element(
    "div.counter",
    tally(element("span", limit.description), limit.algorithm && raiseButton(explanation, walk, limit)),
    ...(limit.counter ? counterLines(limit, limit.counter) : []),
  );

/** @param {Explanation} explanation @param {Walk} walk */
function walkBlock(explanation, walk) {
  const overrides = (walk.overrides ?? []).map((view) =>
    element(
      "div.counter",
      key(view.id),
      tally(element("span", `Override${view.match ? "" : " for everyone"}: ${view.summary}`), removeButton(view, walk)),
      note(...dotted(ending(view.until), view.reason && element("q", view.reason), code(view.id))),
    ),
  );
  const block = walk.outcome !== "unknown_domain" && blockButton(walk.domain ?? explanation.domain, walk);
  return element(
    "div.walk",
    key(walk.descriptor, walk.domain ?? ""),
    tally(code(shortened(walk.descriptor)), block),
    note(inDomain(walk)),
    ...walk.limits.map((limit) => limitBlock(partIn(explanation, walk.domain), walk, limit)),
    ...overrides,
  );
}

/** @param {Explanation} explanation */
function verdict({ admitted, exempt, blocked, descriptors }) {
  const isPartial = descriptors.some(({ partial }) => partial);
  if (!admitted) {
    const subject = isPartial ? "A call with these entries" : "This call";
    return element("span.refused", `${subject} would be refused${blocked ? ", since it is blocked" : ""}`);
  }
  if (exempt) return element("span.admitted", "This call would be admitted, since it is exempt");
  if (isPartial) return element("span.admitted", "These counters have room. A whole call may have other limits");
  const hasLimit = descriptors.some(({ limits, outcome }) => limits.length || outcome === "own_limit");
  if (!hasLimit) return element("span.shadowed", "These entries reach no limit");
  return element("span.admitted", "This call would be admitted");
}

/** @param {RequestView} view */
const requestBlock = (view) =>
  element("div.walk", code(shortened(view.request)), note(inDomain(view)), ...view.notes.map((text) => note(text)));

/** @param {Explanation} explanation */
function show(explanation) {
  const { store_trouble, requests = [], descriptors } = explanation;
  draw("verdict", verdict(explanation));
  const store = state.status && storeName(state.status.store);
  const hasCounters = descriptors.some(({ limits }) => limits.some(({ counter }) => counter));
  draw(
    "explanation",
    store_trouble && element("p.shadowed", `${store} is unavailable, so these are not its figures`),
    ...requests.map(requestBlock),
    ...descriptors.map((walk) => walkBlock(explanation, walk)),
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
