// The top of the page: alerts, the rate of calls, the store and the last reload.

import { code, element, key, note } from "./dom.js";
import { counted, duration, number, storeName, when } from "./format.js";
import { folded } from "./lists.js";
import { draw } from "./patch.js";
import { peakOf, plot } from "./plot.js";
import { state } from "./state.js";

/** @import { Broken, Reload, Status } from "./types.js" */

const NEARLY_FULL = 0.9;

/** @param {Status} status */
export function showOverview(status) {
  const name = state.replica ? status.name : `served by ${status.name}`;
  draw("about", `${name} · version ${status.version} · up ${duration(status.uptime_seconds)}`);
  showAlerts(status);
  showCalls(status);
  showStore(status);
  showReload(status);
}

/** @param {"error" | "warning"} level @param {string} title @param {string[]} lines */
const alert = (level, title, lines = []) =>
  element(
    `div.alert.${level}`,
    key(title),
    element("strong", title),
    ...folded(lines.map((line) => element("p", code(line)))),
  );

/** @param {Broken} broken */
function brokenAlert({ domain, since, errors, has_rules, prevents_start }) {
  const without = prevents_start ? "It has no rules in force, so no replica can start" : "It has no rules in force";
  const outcome = has_rules ? "It stays on its last good rules" : without;
  return alert("error", `New rules were refused for ${domain} at ${when(since)}. ${outcome}`, errors);
}

/** @param {Status} status */
function showAlerts({ reload, store, shadow_mode, fleet }) {
  const ofDomains = new Set(reload.broken.flatMap(({ errors }) => errors));
  const others = reload.errors.filter((line) => !ofDomains.has(line));
  draw(
    "alerts",
    reload.failed_at &&
      others.length > 0 &&
      alert("error", `New rules were refused at ${when(reload.failed_at)}`, others),
    ...reload.broken.map(brokenAlert),
    store.trouble && alert("error", `Calls are being decided without ${storeName(store)}`, [store.trouble]),
    store.warning && alert("warning", "The store can lose usage", [store.warning]),
    shadow_mode && alert("warning", "Shadow mode is on: every call is let through"),
    reload.warnings.length > 0 && alert("warning", "The rules in force have warnings", reload.warnings),
  );
  draw("partial", fleet.warning);
}

/** @param {Status} status */
function showCalls({ calls, history, reservations: { settled, unsettled } }) {
  /** @param {"admitted" | "refused" | "shadowed"} kind */
  const rate = (kind) => element(`span.${kind}`, number(calls.per_second[kind]), " ", element("span.quiet", kind), " ");
  draw(
    "calls",
    element("p.figure", rate("refused"), rate("admitted"), calls.per_second.shadowed > 0 && rate("shadowed")),
    plot(calls.history),
    element(
      "p.axis.quiet",
      element("span", `${duration(history.points * history.step_seconds)} ago`),
      element("span", `peak ${number(peakOf(calls.history))} · `, element("span.legend", "change")),
      element("span", "now"),
    ),
    settled + unsettled > 0 && note(`${counted(settled, "reservation")} settled, ${number(unsettled)} never settled`),
  );
}

/** @param {Status} status */
function showStore({ store }) {
  const full = store.counters >= NEARLY_FULL * store.max_counters;
  const [colour, word] = store.trouble
    ? ["refused", "Degraded"]
    : full
      ? ["refused", "Nearly full"]
      : ["good", "Healthy"];
  draw(
    "store",
    element("h2", `Store: ${storeName(store)}`),
    element(`p.figure.${colour}`, word),
    note(`${counted(store.counters, "counter")} in memory`),
    note(`${number(store.max_counters)} at most`),
  );
}

/** @param {Reload} reload @param {number} rules */
function reloadOutcome({ failed_at, loaded_at, warnings }, rules) {
  if (failed_at) return ["refused", "Failed"];
  if (!loaded_at) return ["refused", "None"];
  if (!rules) return ["shadowed", "No rules"];
  return warnings.length ? ["shadowed", counted(warnings.length, "warning")] : ["good", "Loaded"];
}

/** @param {Status} status */
function showReload({ reload, rules, domains }) {
  const [colour, word] = reloadOutcome(reload, rules);
  draw(
    "reload",
    element(`p.figure.${colour}`, word),
    note(`${counted(rules, "rule")} in ${counted(domains, "domain")}`),
    reload.loaded_at && note(`In force since ${when(reload.loaded_at)}`),
  );
}
