// The pieces that the page's lists are made of.

import { button, element, key, note } from "./dom.js";
import { number } from "./format.js";
import { draw } from "./patch.js";

/** @import { Child } from "./dom.js" */
/** @import { Refusals } from "./types.js" */

const LINES_UNFOLDED = 3;

/** @param {string} id @param {Child[]} rows @param {string} otherwise */
export function drawRows(id, rows, otherwise) {
  draw(id, ...rows, !rows.length && element("li.quiet", otherwise));
}

/** A name on the left, and its figure or button on the right. @param {Child} left @param {Child[]} right */
export const tally = (left, ...right) => element("div.tally", left, element("div.number", ...right));

/** @param {Refusals} counts @param {string} [unit] */
export const refusals = ({ refused, shadowed }, unit = "") => [
  (refused > 0 || !shadowed) &&
    element(`div.${refused ? "refused" : "quiet"}`, key("refused"), number(refused), unit && ` refused${unit}`),
  shadowed > 0 && element("div.shadowed", `${number(shadowed)} shadowed${unit}`),
];

/** The first few, and the rest on request. @param {Child[]} lines @param {number} [leftOut] */
export function folded(lines, leftOut = 0) {
  const rest = lines.slice(LINES_UNFOLDED);
  const more = leftOut > 0 && note(`and ${number(leftOut)} more`);
  const summary = element("summary", `${number(rest.length + leftOut)} more`);
  return [...lines.slice(0, LINES_UNFOLDED), rest.length ? element("details", summary, ...rest, more) : more];
}

/** How many rows of a list to show. The reader steps through the sizes with one button. */
export class ListSize {
  #sizes;
  #step = 0;

  /** @param {number[]} sizes */
  constructor(...sizes) {
    this.#sizes = sizes;
  }

  get rows() {
    return this.#sizes[this.#step];
  }

  /** @param {number} total @param {() => void} refresh */
  button(total, refresh) {
    const canGrow = total > this.rows && this.#step + 1 < this.#sizes.length;
    const resize = () => {
      this.#step = canGrow ? this.#step + 1 : 0;
      refresh();
    };
    return total > this.#sizes[0] && button("more", resize, canGrow ? "Show more" : "Show fewer");
  }
}
