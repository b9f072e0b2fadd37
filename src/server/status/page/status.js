// Starts the status page. Each section polls for itself once the service has given its status.

import "./changes.js";
import "./overrides.js";
import "./queue.js";
import "./rules.js";
import "./unmatched.js";
import { ApiError, get } from "./client.js";
import { byId, focusHeadingOf } from "./dom.js";
import { when } from "./format.js";
import { askForToken, showToken } from "./login.js";
import { showOverview } from "./overview.js";
import { draw } from "./patch.js";
import { poll, refreshAll } from "./poll.js";
import { leaveStoppedReplica } from "./replicas.js";
import { scope, state } from "./state.js";

/** @import { Status } from "./types.js" */

/** @param {string} text */
function showTrouble(text) {
  document.body.classList.toggle("stale", !!text);
  draw("trouble", text);
}

/** @param {Status} status */
function show(status) {
  const isFirst = !state.status;
  const hasSignedIn = !byId("login").hidden;
  state.status = status;
  state.clockOffset = Date.parse(status.now) - Date.now();
  showTrouble("");
  showToken(status.token);
  showOverview(status);
  byId("main").hidden = byId("tools").hidden = false;
  if (hasSignedIn) focusHeadingOf(byId("calls-section"));
  if (isFirst) refreshAll();
}

/** @param {string} cause @param {unknown} error */
function fail(cause, error) {
  if (error instanceof ApiError && error.status === 401) {
    state.status = null;
    byId("main").hidden = byId("tools").hidden = true;
    showTrouble("");
    askForToken(cause);
  } else if (error instanceof ApiError && error.status === 404 && state.replica) {
    leaveStoppedReplica();
  } else {
    showTrouble(`No current figures: ${cause}.${state.status ? ` These are from ${when(state.status.now)}.` : ""}`);
  }
}

poll({ load: () => get("status", scope()), show, fail });
refreshAll();
