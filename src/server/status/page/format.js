// Numbers, times and long values in words.

import { now } from "./state.js";

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const times = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dates = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

const KEPT_AT_EACH_END = 36;

/** @param {number} value */
export const number = (value) => numbers.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} shown @param {number} total @param {string} noun */
export const someOf = (shown, total, noun) => `${shown < total ? `${number(shown)} of ` : ""}${counted(total, noun)}`;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** In the reader's zone, with the date unless it is today. @param {string} time */
export function when(time) {
  const date = new Date(time);
  return (date.toDateString() === new Date(now()).toDateString() ? times : dates).format(date);
}

/** The service's messages give times in UTC. Names between backticks stay as they are. @param {string} text */
export const withLocalTimes = (text) =>
  text.replace(/`[^`]*`|(\d{4}-\d\d-\d\dT\d\d:\d\d:[\d.]+Z)/g, (found, time) =>
    Date.parse(time) ? when(time) : found,
  );

/** @param {string} time */
export const ago = (time) => `${duration((now() - Date.parse(time)) / 1000)} ago`;

/** @param {?string} [until] */
export const ending = (until) =>
  until ? `until ${when(until)} (${duration((Date.parse(until) - now()) / 1000)} left)` : "until it is removed";

/** @param {{kind: string}} store */
export const storeName = ({ kind }) => (kind === "redis" ? "Redis" : kind);

/** Leaves out the middle, since keys and paths often differ only at their ends. @param {string} text */
export function shortened(text) {
  const characters = [...text];
  if (characters.length <= 2 * KEPT_AT_EACH_END + 1) return text;
  return [...characters.slice(0, KEPT_AT_EACH_END), "…", ...characters.slice(-KEPT_AT_EACH_END)].join("");
}
