// The overflow queue's figures.

import { get } from "./client.js";
import { element, note } from "./dom.js";
import { counted, duration, number } from "./format.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";
import { state } from "./state.js";

/** @import { Queue } from "./types.js" */

const OUTCOMES = /** @type {const} */ (["delivered", "failed", "dropped"]);

/** @param {Queue} queue */
const figures = (queue) => [
  element("p.figure", `${number(queue.depth)} waiting`),
  queue.depth > 0 && note(`The oldest for ${duration(queue.oldest_age_seconds)}`),
  note(OUTCOMES.map((outcome) => `${number(queue[outcome])} ${outcome}`).join(", ")),
  element(`p.quiet.${queue.dead_letters ? "refused" : ""}`, counted(queue.dead_letters, "dead letter")),
];

pollSection("queue", {
  load: async () => (state.status?.queue ? get("overflow") : null),
  /** @param {?Queue} queue */
  show: (queue) => draw("queue", ...(queue ? figures(queue) : [element("p.figure", "Off"), note("There is no queue")])),
});
