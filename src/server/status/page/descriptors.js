// Takes descriptors apart as the service writes them: `key=value,key=value`, with backslash escapes.

/** @import { Walk } from "./types.js" */

/** @param {string} entry */
export const keyOf = (entry) => entry.match(/^(?:\\.|[^\\=])*(?==)/)?.[0];

/** Leaves out a limit that the descriptor brings. @param {string} descriptor */
const entriesOf = (descriptor) =>
  (descriptor.match(/(?:\\.|[^\\,])+/g) ?? []).filter((entry) => keyOf(entry) !== undefined);

/** A step of a rule's path, such as `user`, `tier=free`, `path~"a,b"` or `ip@10.0.0.0/8`. */
const STEP = /(?:"((?:\\.|[^\\"])*)"|([^",=~@]+))(?:"(?:\\.|[^\\"])*"|[^",])*/g;

/** Whether a rule's path has every key of an override's `match`. @param {string} path @param {string} match */
export function hasKeysOf(path, match) {
  const keys = [...path.matchAll(STEP)].map(([, quoted, plain]) => quoted ?? plain);
  return entriesOf(match).every((entry) => keys.includes(keyOf(entry)?.trim() ?? ""));
}

/** @typedef {{descriptor: string, counted_as?: ?string}} Counted A walk, or a refused caller. */

/** The entries that name the caller's counters. @param {Counted} walk */
export const countedEntries = ({ descriptor, counted_as }) => entriesOf(counted_as ?? descriptor);

/**
 * An override's `match` for this caller. An address that is counted with its network gives that network, but a
 * wildcard pool gives the caller's own value, since a `match` has no wildcards.
 * @param {Counted} walk
 */
export function matchFor(walk) {
  const counted = countedEntries(walk);
  /** @param {string} entry @param {number} at */
  const widened = (entry, at) => (/=[\da-f:.]+\/\d+$/.test(counted[at] ?? "") ? counted[at] : entry);
  return entriesOf(walk.descriptor).map(widened).join(",");
}

/** Whether a `match` has all the entries that name this caller. @param {Walk} walk @param {string} match */
export function isOnlyFor(walk, match) {
  const wanted = entriesOf(match).map((entry) => entry.trim());
  const hasAll = (/** @type {string} */ text) => entriesOf(text).every((entry) => wanted.includes(entry));
  return hasAll(walk.descriptor) || hasAll(matchFor(walk));
}

/** Whether a descriptor has these entries and no other, in any order. @param {string} descriptor @param {string} entries */
export const hasExactly = (descriptor, entries) =>
  JSON.stringify(entriesOf(descriptor).sort()) === JSON.stringify(entriesOf(entries).sort());
