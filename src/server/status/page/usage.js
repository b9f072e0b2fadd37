// The explained caller's usage of metered limits, in this window and the one before.

import { get } from "./client.js";
import { countedEntries, hasExactly, keyOf } from "./descriptors.js";
import { code, dialogById, dotted, element, key, note } from "./dom.js";
import { number, shortened, when } from "./format.js";
import { tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";

/** @import { Explanation, RuleList, UsageRow } from "./types.js" */

/** @typedef {{domain: string, rule: string, entries: string[], isPartial: boolean}} Caller */
/** @typedef {{domain: string, limit: string, match: string}} Meter */

/** The service may have to read many records to find one caller's. */
const INTERVAL_MS = 10000;
const PAGE_SIZE = 1000;

/** @type {Caller[]} */
let callers = [];

/** @param {?Explanation} explanation */
export function followUsage(explanation) {
  const { domain = "", descriptors = [] } = explanation ?? {};
  const found = descriptors.flatMap((walk) =>
    walk.outcome === "rule" && walk.rule
      ? [{ domain: walk.domain ?? domain, rule: walk.rule, entries: countedEntries(walk), isPartial: !!walk.partial }]
      : [],
  );
  if (JSON.stringify(found) === JSON.stringify(callers)) return;
  callers = found;
  draw("usage");
  void refresh();
}

/**
 * The metered limits of all the rule's plans, since the caller may have used one before its plan changed.
 * @param {Caller} caller @returns {Promise<Meter[]>}
 */
async function metersOf({ domain, rule, entries, isPartial }) {
  /** @type {RuleList} */
  const { rules } = await get("rules", { domain, rule });
  const keys = entries.map(keyOf);
  return (rules[0]?.limits ?? [])
    .filter(({ metered, count_by }) => metered && (count_by?.every((it) => keys.includes(it)) ?? !isPartial))
    .map(({ name, count_by }) => {
      const counted = entries.filter((entry) => count_by?.includes(keyOf(entry) ?? "") ?? true);
      return { domain, limit: name, match: counted.join(",") };
    });
}

/**
 * The meter's own rows. Those of other rules may have the same entries among more, and may come first.
 * @param {Meter} meter @param {string} period
 */
async function rowsOf(meter, period) {
  /** @type {string | undefined} */
  let after;
  do {
    /** @type {{usage: UsageRow[], next: ?string}} */
    const { usage, next } = await get("usage", { ...meter, period, after, page_size: PAGE_SIZE });
    const own = usage.filter(({ descriptor }) => hasExactly(descriptor, meter.match));
    if (own.length) return own;
    after = next ?? undefined;
  } while (after);
  return [];
}

/** @param {UsageRow} usage */
const row = ({ descriptor, limit, start, end, requests_per_unit, used, refused }) =>
  element(
    "li",
    key(descriptor, limit, start),
    tally(element("span", `${when(start)} to ${when(end)}`), `${number(used)} of ${number(requests_per_unit)}`),
    note(...dotted(limit, code(shortened(descriptor)), `${number(refused)} refused`)),
  );

const refresh = pollSection("usage", {
  interval: INTERVAL_MS,
  wanted: () => dialogById("panel").open,
  async load() {
    const all = (await Promise.all(callers.map(metersOf))).flat();
    const meters = [...new Map(all.map((meter) => [JSON.stringify(meter), meter])).values()];
    return Promise.all(meters.flatMap((meter) => ["current", "previous"].map((period) => rowsOf(meter, period))));
  },
  /** @param {UsageRow[][]} answers */
  show(answers) {
    const rows = answers.flat().map(row);
    const list = rows.length ? element("ul.list", ...rows) : note("None in this window or the one before");
    draw("usage", ...(answers.length ? [element("h2", "Usage"), list] : []));
  },
});
