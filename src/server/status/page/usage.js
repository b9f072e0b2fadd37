// The explained caller's usage of metered limits, in this window and the one before.

import { get } from "./client.js";
import { countedEntries, keyOf } from "./descriptors.js";
import { code, dialogById, dotted, element, key, note } from "./dom.js";
import { number, shortened, when } from "./format.js";
import { tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";

/** @import { Explanation, UsageRow } from "./types.js" */

/** The service may have to read many records to find one caller's. */
const INTERVAL_MS = 10000;
const MOST_ROWS = 5;

/** @type {{domain: string, limit: string, match: string}[]} */
let meters = [];

/** @param {Explanation} explanation */
function metersOf({ domain, descriptors }) {
  return descriptors.flatMap((walk) =>
    walk.limits
      .filter(({ metered }) => metered)
      .map(({ name, count_by }) => {
        const entries = countedEntries(walk).filter((entry) => count_by?.includes(keyOf(entry) ?? "") ?? true);
        return { domain, limit: name, match: entries.join(",") };
      }),
  );
}

/** @param {?Explanation} explanation */
export function followUsage(explanation) {
  const found = explanation ? metersOf(explanation) : [];
  if (JSON.stringify(found) === JSON.stringify(meters)) return;
  meters = found;
  draw("usage");
  void refresh();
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
  load() {
    const questions = meters.flatMap((meter) => ["current", "previous"].map((period) => ({ ...meter, period })));
    return Promise.all(questions.map((question) => get("usage", { ...question, page_size: MOST_ROWS })));
  },
  /** @param {{usage: UsageRow[]}[]} answers */
  show(answers) {
    const rows = answers.flatMap(({ usage }) => usage).map(row);
    const list = rows.length ? element("ul.list", ...rows) : note("None in this window or the one before");
    draw("usage", ...(answers.length ? [element("h2", "Usage"), list] : []));
  },
});
