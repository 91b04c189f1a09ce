// The one place where the console calls its node.

import { session } from "./session.js";

/** Longer than a node holds a request during a failover. */
const PATIENCE_MS = 20_000;

/** What went wrong, and what to do about it. */
export class Problem extends Error {
  /**
   * @param {string} message
   * @param {string} [hint]
   * @param {{code?: string, retriable?: boolean, outcome?: string}} [details]
   */
  constructor(message, hint = "", details = {}) {
    super(message);
    this.hint = hint;
    this.code = details.code ?? "";
    this.retriable = details.retriable ?? false;
    this.outcome = details.outcome;
  }

  /** @param {unknown} error */
  static from(error) {
    if (error instanceof Problem) return error;
    reportError(error);
    return new Problem(`the console failed: ${error}`, "Reload the page.");
  }
}

/**
 * Tags a path whose inserted parts are names.
 * @param {TemplateStringsArray} literals
 * @param {(string | number | bigint)[]} names
 */
export function path(literals, ...names) {
  return String.raw(literals, ...names.map((name) => encodeURIComponent(String(name))));
}

/**
 * @typedef {object} Options
 * @property {Record<string, string | number | bigint | boolean | undefined>} [query]
 * @property {unknown} [body] Sent as JSON.
 * @property {Record<string, string>} [headers]
 * @property {string} [credentials] In place of the session's token.
 * @property {AbortSignal} [signal]
 * @property {number} [patienceMs]
 */

/**
 * The body of a successful reply.
 * @param {string} method
 * @param {string} route Relative to the page, so that a proxy may add a prefix.
 * @param {Options} [options]
 * @returns {Promise<ArrayBuffer>}
 */
export async function send(method, route, options = {}) {
  const { query = {}, body, credentials, signal, patienceMs = PATIENCE_MS } = options;
  if (session.hasEnded && !credentials) throw signedOut();
  const { token } = session;
  const authorization = credentials ?? (token && `Bearer ${token}`);
  if (route.split("/").some((part) => part === "." || part === "..")) {
    throw new Problem("a browser cannot ask for a name of . or ..", "Use a Kafka client.");
  }
  const url = new URL(route, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") url.searchParams.set(name, String(value));
  }
  const timeout = AbortSignal.timeout(patienceMs);
  let reply;
  let content;
  try {
    reply = await fetch(url, {
      method,
      headers: { ...options.headers, ...(authorization && { authorization }) },
      body: body === undefined ? undefined : JSON.stringify(body),
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    content = await reply.arrayBuffer();
  } catch {
    throw unreachable(method);
  }
  if (reply.ok) return content;
  if (reply.status === 401 && !credentials) {
    session.refused(token);
    throw signedOut();
  }
  throw refusal(method, reply.status, new TextDecoder().decode(content));
}

/**
 * The document of a successful reply.
 * @param {string} method
 * @param {string} route
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function request(method, route, options) {
  return parse(new TextDecoder().decode(await send(method, route, options)));
}

/**
 * Keeps every digit of a 64-bit number. A reviver is slow, so it runs only where one may be.
 * @param {string} text
 */
function parse(text) {
  if (!/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, /** @type {{source?: string}} */ { source = "" } = {}) => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
    return isRounded && /^-?\d+$/.test(source) ? BigInt(source) : value;
  });
}

function signedOut() {
  const details = { code: "unauthenticated", retriable: true };
  return new Problem("you were not signed in", "Sign in, and try again.", details);
}

/** @param {string} method */
function unreachable(method) {
  return new Problem(
    "the node did not answer",
    "Check that it is running, or open the console on another node.",
    { code: "unreachable", retriable: true, outcome: method === "GET" ? undefined : "unknown" },
  );
}

/**
 * @param {string} method
 * @param {number} status
 * @param {string} text
 */
function refusal(method, status, text) {
  try {
    const problem = JSON.parse(text);
    if (typeof problem.message === "string") {
      return new Problem(problem.message, problem.hint, problem);
    }
  } catch {
    // It is a proxy's page.
  }
  if (status >= 502) return unreachable(method);
  return new Problem(`the reply had status ${status}`, "Check any proxy in front of the node.");
}
