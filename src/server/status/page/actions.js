// The buttons that change something. A token that may only read gets none.

import { send } from "./client.js";
import { field, offer } from "./confirm.js";
import { isOnlyFor, matchFor } from "./descriptors.js";
import { button, code, element, note, withCode } from "./dom.js";
import { counted, ending, number, shortened, when } from "./format.js";
import { mayWrite, now } from "./state.js";

/** @import { Action } from "./confirm.js" */
/** @import { Child } from "./dom.js" */
/** @import { Effect, Explanation, Limit, Override, OverrideFields, OverrideView, Rule, Walk } from "./types.js" */

/** In seconds. */
const EXPIRIES = { "15 minutes": 900, "1 hour": 3600, "6 hours": 21600, "1 day": 86400, "7 days": 604800, Never: 0 };
const WINDOW = "window";
const DAY = EXPIRIES["1 day"];

const WHOLE_NUMBER = { type: "number", min: 1, step: 1 };

/** Whether it has `unit: lifetime`. @param {Limit} limit */
export const isCredit = (limit) => limit.requests_per_unit !== null && limit.period_seconds === null;

/** @param {string} kind @param {string} label @param {() => Action} action */
const actionButton = (kind, label, action) =>
  mayWrite() && button(`${kind}.action`, () => offer(action()), `${label}…`);

/** @param {Child[]} parts */
const sentence = (...parts) => element("p", ...parts);

/** @param {string} id */
const pathOf = (id) => `overrides/${encodeURIComponent(id)}`;

/** Entries that choose counters in several rules are explained once for each. @param {Explanation} explanation */
const descriptorsOf = ({ descriptors }) => [...new Set(descriptors.map((it) => it.descriptor))];

/** What belongs to one domain, of a request that routes have handed on. @param {Explanation} whole */
export const partIn = (whole, domain = whole.domain) => ({
  ...whole,
  domain,
  descriptors: whole.descriptors.filter((walk) => (walk.domain ?? whole.domain) === domain),
});

/** @param {string} domain @param {string[]} descriptors @param {string} reason */
async function resetCounters(domain, descriptors, reason) {
  const { counters } = await send("POST", "reset", { domain, descriptors, reason });
  return counters ? `Reset ${counted(counters, "counter")}.` : "The counters were empty already.";
}

/** @param {string} id */
async function removeOverride(id) {
  await send("DELETE", pathOf(id));
  return "The override is removed.";
}

const reasonField = () => field("Reason", { name: "reason", required: "", maxlength: 250, autofocus: "" });

/** @param {Walk} walk */
const matchField = (walk) => field("For descriptors with", { name: "match", value: matchFor(walk), required: "" });

/**
 * @typedef {object} Write
 * @property {(values: Record<string, string>) => OverrideFields} fields
 * @property {?number} expiry The one of `EXPIRIES` that is chosen at first, or null if it can have no end.
 * @property {string} [windowEnd] A time to offer first, in place of that.
 * @property {string} done What to say once it holds.
 * @property {Explanation} [caller] Whose outcome to check.
 */

/**
 * Adds an expiry and a reason to an action that writes an override.
 * @param {string} kind @param {Omit<Action, "run"> & Write} action @returns {Action}
 */
function writing(kind, { body, done, fields, expiry, windowEnd, caller, ...action }) {
  // A new id, so that it replaces no lasting override. A second try keeps it, and so writes only one.
  const id = `${kind}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(16).padStart(8, "0")}`;
  const expiries = Object.entries(EXPIRIES).map(([label, value]) =>
    element("option", { value }, value === expiry && !windowEnd && { selected: "" }, label),
  );
  if (windowEnd) expiries.unshift(element("option", { value: WINDOW }, `This window (${when(windowEnd)})`));
  const end = expiry !== null && element("label", "Ends after", element("select", { name: "seconds" }, ...expiries));
  const query = new URLSearchParams((caller ? descriptorsOf(caller) : []).map((it) => ["descriptor", it]));
  return {
    ...action,
    body: [...body, end, reasonField()],
    async run(values) {
      const seconds = Number(values.seconds);
      const later = seconds ? new Date(1000 * (Math.ceil(now() / 1000) + seconds)).toISOString() : undefined;
      const until = values.seconds === WINDOW ? windowEnd : later;
      const override = { ...fields(values), until, reason: values.reason };
      /** @type {Override} */
      const { warning, effect } = await send("PUT", `${pathOf(id)}?${query}`, override);
      const caution = warning ? ` Note that ${warning}.` : "";
      if (!caller) return `${done} ${ending(until)}.${caution}`;
      if (!effect) return `The override is written, but its outcome cannot be checked now.${caution}`;
      if (effect.applies && effect.admitted) return `${done} ${ending(until)}, and ${effect.summary}.${caution}`;
      const outcome = `The override is written, but ${effect.summary}.${caution}`;
      return remedy(caller.domain, effect, outcome, values.reason) ?? outcome;
    },
  };
}

/**
 * What to offer when an override has not had the effect that was meant.
 * @param {string} domain @param {Effect} effect @param {string} outcome @param {string} reason @returns {?Action}
 */
function remedy(domain, { admitted, remove, reset }, outcome, reason) {
  const title = admitted ? "Another override wins" : "The caller is still refused";
  const cause = sentence(...withCode(outcome));
  if (remove) {
    const body = [cause, sentence("You can remove ", code(remove), ". That ends it for everyone whom it covers.")];
    return { title, verb: "Remove it", body, run: () => removeOverride(remove) };
  }
  if (!reset) return null;
  const advice = [
    "To let it in now, empty the counters of ",
    code(shortened(reset)),
    ", for everyone who shares them.",
  ];
  const body = [cause, sentence(...advice)];
  return { title, verb: "Reset the counters", body, run: () => resetCounters(domain, [reset], reason) };
}

/** @param {string} domain @param {Walk} walk */
export const blockButton = (domain, walk) =>
  actionButton("block", "Block", () =>
    writing("block", {
      title: "Block this caller?",
      verb: "Block",
      done: "Blocked",
      expiry: EXPIRIES.Never,
      body: [
        sentence("Every call in ", code(domain), " that has these entries will be refused, whatever its rule."),
        matchField(walk),
      ],
      fields: ({ match }) => ({ domain, match, mode: "block" }),
    }),
  );

/** @param {Explanation} caller @param {Walk} walk @param {Limit} limit @param {string} match */
const placeOf = ({ domain }, walk, limit, match) => ({
  domain,
  match,
  rule: walk.outcome === "rule" ? (walk.rule ?? undefined) : undefined,
  limit: (limit.label ?? limit.name) || undefined,
});

/** @param {Explanation} caller @param {Walk} walk @param {Limit} limit @returns {Action} */
function replacing(caller, walk, limit) {
  const name = limit.max_in_flight === undefined ? "requests_per_unit" : "max_in_flight";
  // Some limits count refused calls too, so twice the limit may not be enough.
  const own = (limit[name] ?? 0) - (limit.granted ?? 0);
  const suggested = 2 * Math.max(own, limit.counter?.used ?? 0) || 1;
  // A blocked caller's counters are not shown.
  const used = limit.counter ? `The ${number(limit.counter.used)} used` : "Hits used";
  const size = field("New limit", { ...WHOLE_NUMBER, name: "size", value: suggested, required: "", autofocus: "" });
  const caution = element("p.shadowed", { role: "status" });
  size.addEventListener("input", ({ target }) => {
    const isLower = target instanceof HTMLInputElement && target.valueAsNumber < own;
    caution.textContent = isLower ? "That is lower than the limit is now." : "";
  });
  return writing("raise", {
    title: "Raise this caller's limit?",
    verb: "Raise",
    done: "The new limit holds",
    expiry: EXPIRIES["1 hour"],
    caller,
    body: [
      sentence(`The limit is now “${limit.description}”. ${used} so far still count.`),
      matchField(walk),
      element("div", size, caution),
      limit.algorithm?.endsWith("_bucket") &&
        field("New burst, if it should change", { ...WHOLE_NUMBER, name: "burst" }),
      limit.label && button("grant.more", () => offer(granting(caller, walk, limit)), "Grant more instead…"),
    ],
    fields: ({ match, size, burst }) => ({
      ...placeOf(caller, walk, limit, match),
      [name]: Number(size),
      burst: Number(burst) || undefined,
    }),
  });
}

/** @param {Explanation} caller @param {Walk} walk @param {Limit} limit @returns {Action} */
function granting(caller, walk, limit) {
  const value = (limit.requests_per_unit ?? limit.max_in_flight ?? 0) - (limit.granted ?? 0) || "";
  return writing("grant", {
    title: "Grant this caller more?",
    verb: "Grant",
    done: "The grant holds",
    expiry: isCredit(limit) ? null : EXPIRIES["1 hour"],
    windowEnd: limit.counter?.window_end,
    caller,
    body: [
      sentence(`The limit is now “${limit.description}”. A grant adds to that, and to any later plan's.`),
      matchField(walk),
      field("Add", { ...WHOLE_NUMBER, name: "add", value, required: "", autofocus: "" }),
      button("number.more", () => offer(replacing(caller, walk, limit)), "Set a new limit instead…"),
    ],
    fields: ({ match, add }) => ({ ...placeOf(caller, walk, limit, match), add: Number(add) }),
  });
}

/** A quota is raised by a grant, which a later plan does not undo. @param {Limit} limit */
const isQuota = (limit) =>
  isCredit(limit) || (!!limit.label && limit.algorithm === "fixed_window" && (limit.period_seconds ?? 0) >= DAY);

/** @param {Explanation} caller @param {Walk} walk @param {Limit} limit */
export const raiseButton = (caller, walk, limit) =>
  actionButton("raise", "Raise", () => (isQuota(limit) ? granting : replacing)(caller, walk, limit));

/** @param {Rule} rule */
export const shadowButton = ({ domain, rule }) =>
  actionButton("shadow", "Shadow", () =>
    writing("shadow", {
      title: "Put this rule in shadow?",
      verb: "Put in shadow",
      done: "The rule is in shadow",
      expiry: EXPIRIES["1 hour"],
      body: [sentence("The rule ", code(rule), " of ", code(domain), " will go on counting, but refuse nobody.")],
      fields: () => ({ domain, rule, mode: "shadow" }),
    }),
  );

/** @param {Explanation} explanation */
export const resetButton = (explanation) =>
  actionButton("reset", "Reset the counters", () => ({
    title: "Reset this caller?",
    verb: "Reset",
    body: [
      sentence("These counters will be emptied, for everyone who shares them. That cannot be undone."),
      ...explanation.descriptors.map(({ descriptor, counted_as, limits }) =>
        element("div.walk", code(shortened(counted_as ?? descriptor)), ...limits.map((it) => note(it.description))),
      ),
      reasonField(),
    ],
    async run({ reason }) {
      const domains = new Set(explanation.descriptors.map((walk) => walk.domain ?? explanation.domain));
      const outcomes = [];
      for (const domain of domains) {
        const outcome = await resetCounters(domain, descriptorsOf(partIn(explanation, domain)), reason);
        outcomes.push(domains.size > 1 ? `${domain}: ${outcome}` : outcome);
      }
      return outcomes.join(" ");
    },
  }));

/** Says who else has an override, unless it is the walk's caller alone. @param {OverrideView} view @param {Walk} [walk] */
function othersOf({ match, rule }, walk) {
  const ofRule = rule ? [" of the rule ", code(rule)] : [];
  if (!match) return element("p.shadowed", "It is everyone's: it will end for every caller", ...ofRule, ".");
  if (!walk || isOnlyFor(walk, match)) return null;
  return element("p.shadowed", "It is not only this caller's: it will end for everyone with ", code(match), ".");
}

/** @param {OverrideView} view @param {Walk} [walk] @returns {Action} */
const removal = (view, walk) => ({
  title: "Remove this override?",
  verb: "Remove",
  body: [
    sentence("The override ", code(view.id), " will end at once."),
    element("div.walk", code(shortened(view.summary))),
    othersOf(view, walk),
  ],
  run: () => removeOverride(view.id),
});

/** @param {OverrideView} view @param {Walk} [walk] The caller in whose panel it stands. */
export const removeButton = (view, walk) => actionButton("remove", "Remove", () => removal(view, walk));

/** Of one kind with the button that it replaces, and so it keeps the focus. @param {OverrideView} shadow */
export const endShadowButton = (shadow) => actionButton("shadow", "End shadow", () => removal(shadow));
