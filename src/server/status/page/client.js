// Asks the admin API.

const TIMEOUT_MS = 20000;

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof ApiError ? error.message : "the service does not answer");

/** @param {string} method @param {string} path @param {object} [body] */
export async function send(method, path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}`, {
    method,
    headers: {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { "content-type": "application/json" }),
    },
    body: JSON.stringify(body),
    // Or the browser would hold a request back until an earlier one for the same URL has ended.
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) return response.json();
  const failure = await response.json().catch(() => ({}));
  throw new ApiError(response.status, failure.error ?? `the service answered ${response.status}`);
}

/**
 * @param {string} path
 * @param {Record<string, string | string[] | number | boolean | undefined>} parameters Empty ones are left out.
 */
export function get(path, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) if (value) query.append(name, String(value));
  }
  return send("GET", `${path}?${query}`);
}
