// Keeps each part of the page current by itself, so that a slow answer holds up no other part.

import { ApiError, causeOf } from "./client.js";
import { byId } from "./dom.js";
import { draw } from "./patch.js";
import { state } from "./state.js";

const INTERVAL_MS = 2000;
const LATE_MS = 2500;

/** @type {(() => void)[]} */
const refreshers = [];

export function refreshAll() {
  for (const refresh of refreshers) refresh();
}

/**
 * @template T
 * @typedef {object} Source
 * @property {() => Promise<T>} load
 * @property {(answer: T) => void} show
 * @property {() => boolean} [wanted] Whether to ask now.
 * @property {number} [interval] In milliseconds.
 */

/**
 * Returns a function that asks at once.
 * @template T
 * @param {Source<T> & {fail: (cause: string, error?: unknown) => void}} source `fail` also hears of a late answer.
 */
export function poll({ load, show, fail, wanted = () => true, interval = INTERVAL_MS }) {
  let [latest, timer] = [0, 0];
  async function refresh() {
    const mine = ++latest;
    clearTimeout(timer);
    if (!document.hidden && wanted()) {
      timer = setTimeout(() => fail("the service has not answered yet"), LATE_MS);
      const [outcome] = await Promise.allSettled([load()]);
      if (mine !== latest) return;
      clearTimeout(timer);
      timer = setTimeout(refresh, interval);
      if (outcome.status === "fulfilled") show(outcome.value);
      else fail(causeOf(outcome.reason), outcome.reason);
    } else {
      timer = setTimeout(refresh, interval);
    }
  }
  refreshers.push(refresh);
  return refresh;
}

/**
 * Polls for the element `id`, and says in `id-problem` when its figures are not current.
 * @template T
 * @param {string} id @param {Source<T>} source
 */
export function pollSection(id, { show, wanted = () => true, ...source }) {
  /** @param {string} problem */
  const report = (problem) => {
    byId(id).classList.toggle("stale", !!problem);
    draw(`${id}-problem`, problem);
  };
  return poll({
    ...source,
    wanted: () => !!state.status && wanted(),
    show(answer) {
      report("");
      show(answer);
    },
    fail(cause, error) {
      const isMistyped = error instanceof ApiError && error.status === 400;
      report(isMistyped ? cause : `No current figures: ${cause}.`);
    },
  });
}

document.addEventListener("visibilitychange", refreshAll);
