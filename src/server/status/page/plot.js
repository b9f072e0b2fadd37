// Plots the last minutes of traffic, with a mark at each change.

import { svgElement } from "./dom.js";
import { number, when, withLocalTimes } from "./format.js";
import { state } from "./state.js";

/** @import { Change, Split, Status } from "./types.js" */

const KINDS = /** @type {const} */ (["admitted", "shadowed", "refused"]);

/** @param {Split<number[]>} history */
export const peakOf = (history) => Math.max(0, ...KINDS.flatMap((kind) => history[kind]));

/** @param {Change[]} changes @param {Status["history"]} axis */
function marks(changes, { points, step_seconds, ends_at }) {
  return changes.map(({ time, kind, summary, details }) => {
    // A change may be newer than the newest point.
    const x = Math.min(points, points - (Date.parse(ends_at) - Date.parse(time)) / 1000 / step_seconds);
    if (x < 0 || kind === "failed_reload") return null;
    const ends = { x1: x.toFixed(1), x2: x.toFixed(1), y1: 0, y2: 100 };
    const lines = [`${when(time)} ${summary}`, ...details.map(withLocalTimes)];
    const title = svgElement("title", lines.join("\n").replaceAll("`", ""));
    return svgElement("g.mark", title, svgElement("line", ends), svgElement("line.hover", ends));
  });
}

/** @param {Split<number[]>} history @param {Change[]} [changes] Those to mark. */
export function plot(history, changes = state.changes) {
  if (!state.status) return null;
  const [{ points }, peak] = [state.status.history, peakOf(history)];
  const curves = KINDS.filter((kind) => history[kind].some((rate) => rate > 0)).flatMap((kind) => {
    const start = points - history[kind].length;
    const line = history[kind].map((rate, at) => `${start + at + 1},${(100 - (95 * rate) / peak).toFixed(1)}`);
    return [
      svgElement(`polygon.${kind}`, { points: `${start + 1},100 ${line.join(" ")} ${points},100` }),
      svgElement(`polyline.${kind}`, { points: line.join(" ") }),
    ];
  });
  return svgElement(
    "svg",
    { viewBox: `0 0 ${points} 100`, preserveAspectRatio: "none", role: "img" },
    svgElement("title", `Peak: ${number(peak)} per second`),
    ...curves,
    ...marks(changes, state.status.history),
  );
}
