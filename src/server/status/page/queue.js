// The overflow queue's figures.

import { get } from "./client.js";
import { element, note } from "./dom.js";
import { counted, duration, number } from "./format.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";
import { state } from "./state.js";

/** @import { Queue } from "./types.js" */

const OUTCOMES = /** @type {const} */ (["delivered", "failed", "dropped"]);

/** For a confined token the service reads the whole queue, so it is asked less often. */
const CONFINED_INTERVAL_MS = 30000;
let loadedAt = 0;

/** @param {Queue} queue */
const figures = (queue) => [
  element("p.figure", `${number(queue.depth)} waiting`),
  queue.depth > 0 && note(`The oldest for ${duration(queue.oldest_age_seconds)}`),
  "delivered" in queue && note(OUTCOMES.map((outcome) => `${number(queue[outcome] ?? 0)} ${outcome}`).join(", ")),
  element(`p.quiet.${queue.dead_letters ? "refused" : ""}`, counted(queue.dead_letters, "dead letter")),
];

pollSection("queue", {
  load: async () => (state.status?.queue ? get("overflow") : null),
  wanted: () => !state.status?.token.domains || Date.now() - loadedAt > CONFINED_INTERVAL_MS,
  /** @param {?Queue} queue */
  show(queue) {
    loadedAt = Date.now();
    draw("queue", ...(queue ? figures(queue) : [element("p.figure", "Off"), note("There is no queue")]));
  },
});
