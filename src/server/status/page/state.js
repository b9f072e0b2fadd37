// What several parts of the page need to know.

/** @import { Change, Status } from "./types.js" */

export const state = {
  /** @type {?Status} The latest one. There is none until the service has accepted the token. */
  status: null,
  /** @type {Change[]} */
  changes: [],
  /** The replica to show. Empty for all of them. */
  replica: "",
  /** How many milliseconds the service's clock is ahead of the reader's. */
  clockOffset: 0,
};

export const scope = () => (state.replica ? { replica: state.replica } : { scope: "all" });

export const mayWrite = () => state.status?.token.read_only === false;

/** By the service's clock, since that decides when an override ends. */
export const now = () => Date.now() + state.clockOffset;
