// Lists the rules with their traffic, those that refuse first.

import { endShadowButton, removeButton, shadowButton } from "./actions.js";
import { get } from "./client.js";
import { hasKeysOf } from "./descriptors.js";
import { button, byId, code, element, key, note, onTyping } from "./dom.js";
import { callerButton } from "./explain.js";
import { counted, ending, number, someOf } from "./format.js";
import { drawRows, ListSize, refusals, tally } from "./lists.js";
import { draw } from "./patch.js";
import { plot } from "./plot.js";
import { pollSection } from "./poll.js";
import { callerKey, showCallersOf } from "./refused.js";
import { scope, state } from "./state.js";

/** @import { Change, OverrideFields, OverrideView, RefusedList, Rule, RuleList } from "./types.js" */

const CALLERS_OF_A_RULE = 3;
/** The service names at most 100 rules that refuse, and shares the callers evenly among them. */
const CALLERS_LOADED = 100 * CALLERS_OF_A_RULE;

const size = new ListSize(10, 50, 200);

/** @param {OverrideFields} override @param {Rule} rule @param {string} limit */
const canApply = (override, { domain, rule }, limit) =>
  override.domain === domain &&
  (override.rule ?? rule) === rule &&
  (override.limit ?? limit) === limit &&
  hasKeysOf(rule, override.match ?? "");

/** @param {Change} change @param {Rule} rule @param {string} limit */
function concerns(change, rule, limit) {
  if (change.kind === "override") return [change.old, change.new].some((it) => it && canApply(it, rule, limit));
  // A large reload does not name all of its rules.
  const isLargeReload = change.kind === "reload" && change.more > 0;
  return isLargeReload || change.rules.some((it) => it.domain === rule.domain && it.rule === rule.rule);
}

/** @param {Rule} rule @param {Rule["limits"][number]} limit */
function limitRow(rule, { name, label = name, description, history, per_second, overdrawn }) {
  const changes = state.changes.filter((change) => concerns(change, rule, label));
  return element(
    "div.limit",
    element("div", description, overdrawn > 0 && note(`${counted(overdrawn, "hit")} overdrawn since the start`)),
    plot(history, changes),
    element(
      "div.number",
      ...refusals(per_second, "/s"),
      element(`div.${per_second.admitted ? "admitted" : "quiet"}`, `${number(per_second.admitted)} admitted/s`),
    ),
  );
}

/** @param {OverrideView} view */
const overrideLine = (view) =>
  element(
    "div",
    key(view.id),
    tally(element("span.shadowed", `For everyone: ${view.summary}, ${ending(view.until)}`), removeButton(view)),
  );

/** @param {Rule} rule */
function heading(rule) {
  const canRefuse = rule.limits.some((limit) => limit.algorithm);
  const shadow = rule.overrides.find((it) => it.summary === "mode shadow" && it.rule && !it.match && !it.limit);
  return element(
    "div.about",
    tally(code(rule.rule), shadow ? endShadowButton(shadow) : canRefuse && shadowButton(rule)),
    note(`${rule.domain} · ${rule.location}`),
    shadow && element("p.shadowed", `In shadow ${ending(shadow.until)}`),
    ...rule.overrides.filter((it) => it !== shadow).map(overrideLine),
  );
}

/** @param {Rule} rule @param {RefusedList} refused */
function row(rule, refused) {
  /** @param {{domain: string, rule?: ?string}} it */
  const isOwn = (it) => it.domain === rule.domain && it.rule === rule.rule;
  const callers = refused.callers.filter(isOwn).slice(0, CALLERS_OF_A_RULE);
  const total = refused.rules.find(isOwn)?.callers ?? 0;
  const limits = rule.limits.map((limit) => limitRow(rule, limit));
  const withoutLimits = rule.blocked ? "blocked by an override" : rule.exempt ? "exempt" : "no limit";
  const showAll = () => showCallersOf(rule.domain, rule.rule);
  return element(
    "li.rule",
    key(rule.domain, rule.rule),
    heading(rule),
    element("div.limits", ...limits, !limits.length && note(withoutLimits)),
    element(
      "div.callers",
      element(
        "ul.ranked",
        ...callers.map((it) => element("li", callerKey(it), tally(callerButton(it), ...refusals(it.last_hour)))),
      ),
      total > callers.length && button("link", showAll, `All ${counted(total, "caller")}`),
    ),
  );
}

const refresh = pollSection("rules", {
  load: () =>
    Promise.all([
      get("rules", { ...scope(), sort: "refused", top: size.rows, history: true, filter: byId("filter").value }),
      get("refused", { ...scope(), window: "hour", by_rule: true, top: CALLERS_LOADED }),
    ]),
  /** @param {[RuleList, RefusedList]} answers */
  show([{ matching, rules }, refused]) {
    const rows = rules.map((rule) => row(rule, refused));
    drawRows("rules", rows, byId("filter").value.trim() ? "No rule matches" : "There are no rules");
    draw("shown", `${someOf(rules.length, matching, "rule")}, those that refuse first`);
    draw("rules-more", size.button(matching, refresh));
    byId("domain").placeholder = rules[0]?.domain ?? "";
  },
});

onTyping("filter", refresh);
