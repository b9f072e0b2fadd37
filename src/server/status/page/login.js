// Asks for the admin token, and keeps it until the tab is closed.

import { button, byId, element, onSubmit } from "./dom.js";
import { draw } from "./patch.js";
import { refreshAll } from "./poll.js";

/** @import { Status } from "./types.js" */

/** @param {string} cause Why the service refused the last request. */
export function askForToken(cause) {
  if (sessionStorage.getItem("token")) draw("login-problem", `Not accepted: ${cause}.`);
  if (!byId("login").hidden) return;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  byId("login").hidden = false;
  byId("token").focus();
}

/** @param {Status["token"]} token */
export function showToken({ name, read_only, domains }) {
  byId("login").hidden = true;
  byId("token").value = "";
  draw("login-problem");
  const forget = () => {
    sessionStorage.removeItem("token");
    location.reload();
  };
  const confinement = domains && `for ${domains.join(", ")}`;
  draw(
    "access",
    name && element("span.quiet", [name, read_only && "read-only", confinement].filter(Boolean).join(", ")),
    name && button("link", forget, "Sign out"),
  );
}

onSubmit("login", () => {
  const token = byId("token").value.trim();
  // No header could carry it.
  if (/[^ -~]/.test(token)) {
    sessionStorage.removeItem("token");
    draw("login-problem", "This has a character that is not ASCII, so it cannot be a token. Copy it again.");
    return;
  }
  sessionStorage.setItem("token", token);
  refreshAll();
});
