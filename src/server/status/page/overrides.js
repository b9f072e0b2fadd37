// Lists the overrides in force, a page at a time.

import { removeButton } from "./actions.js";
import { get } from "./client.js";
import { button, byId, code, dotted, element, key, note, onTyping } from "./dom.js";
import { counted, ending, number, shortened, when } from "./format.js";
import { drawRows, tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";

/** @import { Override, OverrideList } from "./types.js" */

const PAGE_SIZE = 10;

/** @type {string[]} The `next` of each page before the one that is shown. */
let earlierPages = [];

/** @param {Override} override */
function effects({ mode, plan, anchor, requests_per_unit, burst, max_in_flight, add, folded }) {
  const words = [
    mode,
    plan && `plan ${plan}`,
    requests_per_unit !== undefined && `limit ${number(requests_per_unit)}`,
    burst !== undefined && `burst ${number(burst)}`,
    max_in_flight !== undefined && `${number(max_in_flight)} in flight`,
    add !== undefined && `add ${number(add)}`,
    folded && `${counted(Object.keys(folded).length, "grant")}, folded`,
    anchor && `anchor ${when(anchor)}`,
  ];
  return words.filter(Boolean).join(", ");
}

/** @param {Override} override */
function row(override) {
  const { id, domain, match, rule, limit, mode, until, reason, no_effect } = override;
  const places = [match, rule && `rule ${rule}`, limit && `limit ${limit}`].filter(Boolean);
  const colour = mode === "block" ? "refused" : mode ? "shadowed" : "admitted";
  const what = element(
    "p",
    element(`span.pill.${colour}`, effects(override)),
    " ",
    ...dotted(...places.map((place) => place && element("code", { title: place }, shortened(place)))),
  );
  return element(
    "li",
    key(id),
    tally(what, removeButton({ ...override, summary: `${effects(override)} on ${places.join(", ")}` })),
    note(...dotted(domain, ending(until), reason && element("q", reason), code(id))),
    no_effect && element("p.shadowed", `It has no effect: ${no_effect}`),
  );
}

/** @param {string[]} pages */
function turnTo(pages) {
  earlierPages = pages;
  void refresh();
}

const searched = () => byId("overrides-search").value.trim();

const refresh = pollSection("overrides", {
  load() {
    const filter = { mode: byId("overrides-mode").value, filter: searched() };
    return get("overrides", { ...filter, after: earlierPages.at(-1), page_size: PAGE_SIZE });
  },
  /** @param {OverrideList} list */
  show({ overrides, next, warning }) {
    const pages = earlierPages;
    if (!overrides.length && pages.length) return turnTo(pages.slice(0, -1));
    const isNarrowed = byId("overrides-mode").value || searched();
    drawRows("overrides", overrides.map(row), isNarrowed ? "No override matches" : "There are no overrides");
    draw(
      "overrides-more",
      warning && element("p.shadowed", warning),
      pages.length > 0 && button("previous.more", () => turnTo(pages.slice(0, -1)), "Previous page"),
      next && button("next.more", () => turnTo([...pages, next]), "Next page"),
    );
  },
});

onTyping("overrides-search", () => turnTo([]));
byId("overrides-mode").addEventListener("change", () => turnTo([]));
