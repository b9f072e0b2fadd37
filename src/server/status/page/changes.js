// Lists reloads, writes of overrides and resets, newest first.

import { get } from "./client.js";
import { dotted, element, key, note, withCode } from "./dom.js";
import { ago, counted, when, withLocalTimes } from "./format.js";
import { drawRows, folded, ListSize } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";
import { scope, state } from "./state.js";

/** @import { Change } from "./types.js" */

/** The plots mark more changes than the short list shows. */
const LEAST_LOADED = 50;

const size = new ListSize(5, 25, 200);

/** @param {Change} change */
function row({ time, kind, id, summary, details, more, replicas = [], token, reason }) {
  const lines = details.map((line) => element("p", ...withCode(withLocalTimes(line))));
  const facts = dotted(
    kind === "failed_reload" && element("span.refused", "reload failed"),
    element("span", ...withCode(kind === "reload" ? `reload: ${summary}` : summary)),
    token && `by ${token}`,
    replicas.length > 1 ? `on ${counted(replicas.length, "replica")}` : replicas[0] && `on ${replicas[0]}`,
    reason && element("q", reason),
  );
  return element(
    "li.change",
    key(time, kind, id),
    element("div", element("time", { datetime: time, title: time }, when(time)), note(ago(time))),
    element("div", ...folded(lines, more), note(...facts)),
  );
}

const refresh = pollSection("changes", {
  load: () => get("changes", { ...scope(), top: Math.max(LEAST_LOADED, size.rows) }),
  /** @param {{changes: Change[], warning: ?string}} list */
  show({ changes, warning }) {
    state.changes = changes;
    drawRows("changes", changes.slice(0, size.rows).map(row), "Nothing has changed");
    draw("changes-more", warning && element("p.shadowed", warning), size.button(changes.length, refresh));
  },
});
