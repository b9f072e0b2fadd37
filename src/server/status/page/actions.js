// The buttons that change something. A token that may only read gets none.

import { send } from "./client.js";
import { field, offer } from "./confirm.js";
import { matchFor } from "./descriptors.js";
import { button, code, element, note } from "./dom.js";
import { counted, ending, number, shortened } from "./format.js";
import { mayWrite, now } from "./state.js";

/** @import { Action } from "./confirm.js" */
/** @import { Child } from "./dom.js" */
/** @import { Explanation, Limit, Override, OverrideFields, Rule, Walk } from "./types.js" */

/** In seconds. */
const EXPIRIES = { "15 minutes": 900, "1 hour": 3600, "6 hours": 21600, "1 day": 86400, "7 days": 604800, Never: 0 };
const USUAL_EXPIRY = 3600;

/** @param {string} kind @param {string} label @param {() => Action} action */
const actionButton = (kind, label, action) =>
  mayWrite() && button(`${kind}.action`, () => offer(action()), `${label}…`);

/** @param {Child[]} parts */
const sentence = (...parts) => element("p", ...parts);

/** @param {string} id */
const pathOf = (id) => `overrides/${encodeURIComponent(id)}`;

const reasonField = () => field("Reason", { name: "reason", required: "", maxlength: 250, autofocus: "" });

/** @param {Walk} walk */
const matchField = (walk) => field("For descriptors with", { name: "match", value: matchFor(walk), required: "" });

/**
 * Adds an expiry and a reason to an action that writes an override.
 * @param {string} kind
 * @param {Omit<Action, "run"> & {done: string, fields: (values: Record<string, string>) => OverrideFields}} action
 * @returns {Action}
 */
function writing(kind, { body, done, fields, ...action }) {
  // A new id, so that it replaces no lasting override. A second try keeps it, and so writes only one.
  const id = `${kind}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(16).padStart(8, "0")}`;
  const expiries = Object.entries(EXPIRIES).map(([label, value]) =>
    element("option", { value }, value === USUAL_EXPIRY && { selected: "" }, label),
  );
  return {
    ...action,
    body: [...body, element("label", "Ends after", element("select", { name: "seconds" }, ...expiries)), reasonField()],
    async run(values) {
      const seconds = Number(values.seconds);
      const until = seconds ? new Date(1000 * (Math.ceil(now() / 1000) + seconds)).toISOString() : undefined;
      /** @type {Override} */
      const { warning } = await send("PUT", pathOf(id), { ...fields(values), until, reason: values.reason });
      return `${done} ${ending(until)}.${warning ? ` Note that ${warning}.` : ""}`;
    },
  };
}

/** @param {string} domain @param {Walk} walk */
export const blockButton = (domain, walk) =>
  actionButton("block", "Block", () =>
    writing("block", {
      title: "Block this caller?",
      verb: "Block",
      done: "Blocked",
      body: [
        sentence("Every call in ", code(domain), " that has these entries will be refused, whatever its rule."),
        matchField(walk),
      ],
      fields: ({ match }) => ({ domain, match, mode: "block" }),
    }),
  );

/** @param {string} domain @param {Walk} walk @param {Limit} limit */
export const raiseButton = (domain, walk, limit) =>
  actionButton("raise", "Raise", () => {
    const name = limit.max_in_flight === undefined ? "requests_per_unit" : "max_in_flight";
    const others = limit.name ? [] : walk.limits.filter((it) => it !== limit && typeof it[name] === "number");
    // Some limits count refused calls too, so twice the limit may not be enough.
    const suggested = 2 * Math.max(limit[name] ?? 0, limit.counter?.used ?? 0) || 1;
    const wholeNumber = { type: "number", min: 1, step: 1 };
    // A blocked caller's counters are not shown.
    const used = limit.counter ? `The ${number(limit.counter.used)} used` : "Hits used";
    const alsoChanged = others.map((it) => it.description).join(" and ");
    return writing("raise", {
      title: "Raise this caller's limit?",
      verb: "Raise",
      done: "The new limit holds",
      body: [
        sentence(`The limit is now “${limit.description}”. ${used} so far still count.`),
        others.length > 0 && element("p.shadowed", `It has no name, so the number also applies to ${alsoChanged}.`),
        matchField(walk),
        field("New limit", {
          ...wholeNumber,
          name: "size",
          value: suggested,
          required: "",
          autofocus: "",
        }),
        limit.algorithm?.endsWith("_bucket") &&
          field("New burst, if it should change", { ...wholeNumber, name: "burst" }),
      ],
      fields: ({ match, size, burst }) => ({
        domain,
        match,
        rule: walk.rule ?? undefined,
        limit: limit.name || undefined,
        [name]: Number(size),
        burst: Number(burst) || undefined,
      }),
    });
  });

/** @param {Rule} rule */
export const shadowButton = ({ domain, rule }) =>
  actionButton("shadow", "Shadow", () =>
    writing("shadow", {
      title: "Put this rule in shadow?",
      verb: "Put in shadow",
      done: "The rule is in shadow",
      body: [sentence("The rule ", code(rule), " of ", code(domain), " will go on counting, but refuse nobody.")],
      fields: () => ({ domain, rule, mode: "shadow" }),
    }),
  );

/** @param {Explanation} explanation */
export const resetButton = ({ domain, descriptors }) =>
  actionButton("reset", "Reset the counters", () => ({
    title: "Reset this caller?",
    verb: "Reset",
    body: [
      sentence("These counters will be emptied, for everyone who shares them. That cannot be undone."),
      ...descriptors.map(({ descriptor, counted_as, limits }) =>
        element("div.walk", code(shortened(counted_as ?? descriptor)), ...limits.map((it) => note(it.description))),
      ),
      reasonField(),
    ],
    async run({ reason }) {
      const call = { domain, descriptors: descriptors.map((it) => it.descriptor) };
      const { counters } = await send("POST", "reset", { ...call, reason });
      return counters ? `Reset ${counted(counters, "counter")}.` : "The counters were empty already.";
    },
  }));

/** @param {string} id @param {string} summary @returns {Action} */
const removal = (id, summary) => ({
  title: "Remove this override?",
  verb: "Remove",
  body: [sentence("The override ", code(id), " will end at once."), element("div.walk", code(shortened(summary)))],
  async run() {
    await send("DELETE", pathOf(id));
    return "The override is removed.";
  },
});

/** @param {string} id @param {string} summary */
export const removeButton = (id, summary) => actionButton("remove", "Remove", () => removal(id, summary));

/** Of one kind with the button that it replaces, and so it keeps the focus. @param {Override} shadow */
export const endShadowButton = ({ id, rule }) =>
  actionButton("shadow", "End shadow", () => removal(id, `shadow on rule ${rule}`));
