// Lists the replicas, points out those in trouble, and lets the reader choose whose figures to see.

import { get } from "./client.js";
import { showOutcome } from "./confirm.js";
import { button, byId, code, dotted, element, key, note } from "./dom.js";
import { ago, counted, duration, number } from "./format.js";
import { folded, refusals, tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection, refreshAll } from "./poll.js";
import { state } from "./state.js";

/** @import { Replica } from "./types.js" */

/** @param {string} name */
function choose(name) {
  state.replica = byId("scope").value = name;
  byId("scope").classList.toggle("narrowed", !!name);
  refreshAll();
}

export function leaveStoppedReplica() {
  showOutcome(`${state.replica} has stopped, so all replicas are shown.`);
  choose("");
}

/** @param {Replica} replica */
function nameButton({ name }) {
  const showOnly = () => {
    choose(name);
    byId("scope").focus();
    scrollTo(0, 0);
  };
  return button("name", showOnly, { title: "Show only this replica" }, name);
}

/** @param {Replica} replica */
function row(replica) {
  const { name, per_second, problems, quiet } = replica;
  const rates = [...refusals(per_second, "/s"), element("div.quiet", `${number(per_second.admitted)} admitted/s`)];
  const facts = dotted(
    element(`span.${replica.rules_differ ? "refused" : ""}`, "rules ", code(replica.rules_hash.slice(0, 8))),
    `version ${replica.version}`,
    `started ${ago(replica.started_at)}`,
    replica.this ? "serves this page" : `heard ${duration(replica.seen_seconds_ago)} ago`,
  );
  const health = problems.length ? element("span.refused", problems.join("; ")) : element("span.good", "healthy");
  const about = element("div", element("p", nameButton(replica), " ", health), note(...facts));
  return element("li", key(name), tally(about, ...(quiet ? [] : rates)));
}

/** @param {Replica[]} replicas */
function showChoices(replicas) {
  const names = new Set([...replicas.map(({ name }) => name), state.replica].filter(Boolean));
  draw(
    "scope",
    element("option", { value: "" }, `All replicas (${replicas.length})`),
    ...[...names].map((name) => element("option", key(name), { value: name }, `Only ${name}`)),
  );
  byId("scope").value = state.replica;
}

/** @param {{replicas: Replica[]}} list */
function show({ replicas }) {
  const isFleet = replicas.some(({ store }) => store.kind === "redis");
  byId("scope").hidden = byId("replicas-section").hidden = !isFleet;
  byId("alone").hidden = isFleet;
  showChoices(replicas);

  const troubled = replicas.filter(({ problems }) => problems.length > 0);
  draw("replicas", ...[...new Set([...troubled, ...replicas])].map(row));
  const lines = troubled.map((it) => element("p", key(it.name), nameButton(it), `: ${it.problems.join("; ")}`));
  const title = element("strong", `Trouble on ${troubled.length} of ${counted(replicas.length, "replica")}`);
  draw(
    "replica-alerts",
    replicas.length > 1 && lines.length > 0 && element("div.alert.error", title, ...folded(lines)),
  );
}

pollSection("replicas", { load: () => get("replicas"), show });
byId("scope").addEventListener("change", () => choose(byId("scope").value));
