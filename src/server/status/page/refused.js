// Lists the refused callers, of all rules or of one.

import { get } from "./client.js";
import { matchFor } from "./descriptors.js";
import { byId, code, dotted, element, key, note, onTyping } from "./dom.js";
import { callerButton } from "./explain.js";
import { ago, counted, number, shortened, someOf, when } from "./format.js";
import { drawRows, ListSize, refusals, tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";
import { scope } from "./state.js";

/** @import { Refused, RefusedList, RefusingRule } from "./types.js" */

const size = new ListSize(6, 30, 200);

/** @type {{domain?: string, rule?: string}} */
let chosen = {};
/** @type {RefusingRule[]} As last listed for all rules, since the answer for one rule names no other. */
let refusingRules = [];

/** @param {{domain?: string, rule?: ?string}} rule */
const optionValue = ({ domain, rule }) => JSON.stringify({ domain, rule });

/** A pool stays in its row, whichever of its callers is the example. @param {Refused} caller */
export const callerKey = ({ domain, rule, counted_as, descriptor }) => key(domain, rule, counted_as ?? descriptor);

/** @param {string} domain @param {string} rule */
export function showCallersOf(domain, rule) {
  chosen = { domain, rule };
  byId("search").value = "";
  showChoices();
  byId("refused-rule").focus();
  byId("refused-section").scrollIntoView({ block: "nearest" });
  void refresh();
}

function showChoices() {
  const labels = new Map([[optionValue({}), "All rules"]]);
  if (chosen.rule) labels.set(optionValue(chosen), `${chosen.rule} in ${chosen.domain}`);
  for (const it of refusingRules) if (it.rule) labels.set(optionValue(it), `${it.rule} in ${it.domain}`);
  // In an order that traffic does not change, or the open list would move.
  const [all, ...rules] = labels;
  const options = [all, ...rules.sort()].map(([value, label]) => element("option", key(value), { value }, label));
  draw("refused-rule", ...options);
  byId("refused-rule").value = optionValue(chosen);
}

/** @param {Refused} caller @param {boolean} wholeHour */
function row(caller, wholeHour) {
  const { domain, rule, counted_as, limit, blocked, block_ended, first_at, last_at } = caller;
  const block = block_ended ? "the block has ended" : element("span.refused", "blocked by an override");
  const cause = dotted(
    domain,
    rule ? element("span", "rule ", code(rule)) : "no rule",
    blocked ? block : limit?.description,
    counted_as && element("span", "counted as ", code(shortened(counted_as))),
  );
  const times = dotted(
    `first at ${when(first_at)}`,
    `last ${ago(last_at)}`,
    wholeHour && `${number(caller.refused + caller.shadowed)} in the last 5 min`,
  );
  const counts = refusals(wholeHour ? caller.last_hour : caller);
  const name = callerButton(caller, counted_as && !blocked ? matchFor(caller) : undefined);
  return element("li", callerKey(caller), tally(name, ...counts), note(...cause), note(...times));
}

const refresh = pollSection("refused", {
  load() {
    const [window, filter] = [byId("window").value, byId("search").value];
    return get("refused", { ...scope(), ...chosen, window, filter, by_rule: true, top: size.rows });
  },
  /** @param {RefusedList} list */
  show({ matching, callers, rules }) {
    if (!chosen.rule) refusingRules = rules;
    showChoices();
    const rows = callers.map((caller) => row(caller, byId("window").value === "hour"));
    const isNarrowed = chosen.rule || byId("search").value.trim();
    drawRows("refused", rows, isNarrowed ? "No refused caller matches" : "Nobody has been refused");
    const among = rules.length > 1 ? ` in ${counted(rules.length, "rule")}` : "";
    draw("refused-count", matching > 0 && `${someOf(callers.length, matching, "caller")}${among}`);
    draw("refused-more", size.button(matching, refresh));
  },
});

onTyping("search", refresh);
byId("window").addEventListener("change", refresh);
byId("refused-rule").addEventListener("change", () => {
  chosen = JSON.parse(byId("refused-rule").value);
  void refresh();
});
