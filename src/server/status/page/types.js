// The parts of the admin API's answers that the page reads. Only the type checker loads this file.

/**
 * @template T
 * @typedef {{admitted: T, refused: T, shadowed: T}} Split
 */

/**
 * @typedef {{per_second: Split<number>, history: Split<number[]>}} Traffic
 * @typedef {{refused: number, shadowed: number}} Refusals
 * @typedef {{kind: string, trouble: ?string}} Store
 * @typedef {{domain: string, since: string, errors: string[], has_rules: boolean, prevents_start: boolean}} Broken
 * @typedef {{loaded_at: ?string, failed_at: ?string, errors: string[], warnings: string[], broken: Broken[]}} Reload
 * @typedef {{name: string, version: string, uptime_seconds: number, now: string, shadow_mode: boolean,
 *   reservations: {settled: number, unsettled: number},
 *   calls: Traffic, history: {points: number, step_seconds: number, ends_at: string}, domains: number, rules: number,
 *   store: Store & {warning: ?string, counters: number, max_counters: number}, reload: Reload, queue: boolean,
 *   token: {name: ?string, read_only: boolean, domains?: string[]}, fleet: {warning: ?string}}} Status
 * @typedef {{depth: number, oldest_age_seconds: number, delivered?: number, failed?: number, dropped?: number,
 *   dead_letters: number}} Queue
 * @typedef {{name: string, this: boolean, version: string, rules_hash: string, store: Store, started_at: string,
 *   seen_seconds_ago: number, per_second: Split<number>, rules_differ: boolean, quiet: boolean,
 *   problems: string[]}} Replica
 * @typedef {{time: string, kind: string, summary: string, details: string[], more: number, replicas?: string[],
 *   id?: string, token?: ?string, reason?: ?string, old?: ?OverrideFields, new?: ?OverrideFields,
 *   rules: {domain: string, rule: string}[]}} Change
 */

/**
 * @typedef {{used: number, remaining: number, reset_seconds: number, fits: boolean, locked?: boolean,
 *   over_share?: boolean, held?: number, window_end?: string}} Counter
 * @typedef {{name: string, label?: string, description: string, algorithm: ?string, requests_per_unit: ?number,
 *   period_seconds: ?number, max_in_flight?: number, count_by?: string[], metered?: boolean, granted?: number,
 *   counter?: Counter}} Limit
 * @typedef {{domain: string, rule: string, location: string, exempt: boolean, blocked: boolean,
 *   overrides: OverrideView[], limits: (Limit & Traffic & {overdrawn: number})[]}} Rule
 * @typedef {{matching: number, rules: Rule[]}} RuleList
 * @typedef {{descriptor: string, summary: string, outcome: string, rule: ?string, counted_as: ?string, limits: Limit[],
 *   overrides?: OverrideView[], partial?: boolean, domain?: string}} Walk
 * @typedef {{id: string, summary: string, match?: ?string, rule?: ?string, limit?: ?string, until?: ?string,
 *   reason?: ?string}} OverrideView
 * @typedef {{domain: string, admitted: boolean, exempt: boolean, blocked?: boolean, store_trouble: ?string,
 *   requests?: RequestView[], descriptors: Walk[]}} Explanation
 * @typedef {{request: string, domain?: string, route: ?string, summary: string, notes: string[]}} RequestView
 */

/**
 * @typedef {{domain: string, descriptor: string}} Caller
 * @typedef {Caller & Refusals & {rule: ?string, counted_as: ?string, last_hour: Refusals,
 *   limit: ?{description: string}, blocked: boolean, block_ended: boolean, first_at: string,
 *   last_at: string}} Refused
 * @typedef {{domain: string, rule: ?string, callers: number}} RefusingRule
 * @typedef {{matching: number, callers: Refused[], rules: RefusingRule[]}} RefusedList
 * @typedef {{domain: string, keys: string, calls: number, descriptors: number, example: string,
 *   summary: string}} UnmatchedGroup
 * @typedef {{total: number, matching: number, matching_groups: number, groups: UnmatchedGroup[],
 *   descriptors: (Caller & {calls: number})[]}} UnmatchedList
 */

/**
 * @typedef {{domain: string, match?: string, rule?: string, limit?: string, plan?: string, anchor?: string,
 *   requests_per_unit?: number, burst?: number, max_in_flight?: number, mode?: string, until?: string,
 *   add?: number, folded?: Record<string, number>, reason?: string}} OverrideFields
 * @typedef {OverrideFields & {id: string, no_effect?: string, warning?: string, effect?: Effect}} Override
 * @typedef {{applies: boolean, admitted: boolean, summary: string, remove?: string, reset?: string}} Effect
 * @typedef {{overrides: Override[], next: ?string, warning?: string}} OverrideList
 * @typedef {{descriptor: string, limit: string, start: string, end: string, requests_per_unit: number, used: number,
 *   refused: number}} UsageRow
 */

export {};
