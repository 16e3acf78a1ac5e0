// The admin API, and the shapes of its answers.

/**
 * @typedef {{allowed: number[], waiting: number[], refused: number[]}} Series
 * @typedef {{seconds: number, total: Series, rules: Record<string, Series>}} History
 * @typedef {{state: string, calls: number, failures: number, retry_after: number}} Breaker
 * @typedef {{name: string, kind: string, limit: string, capacity?: string, key: string[], tiered: boolean,
 *   shadow: boolean, shared: boolean, active: boolean, keys?: number, queued: number, breaker?: Breaker,
 *   limit_from: boolean, billing_date: boolean, standing_overrides?: number,
 *   permits?: {limit: number, in_flight: number}, room?: Room, stock?: StockItem[]}} Rule
 * @typedef {{state: string, message?: string, waiting: number, passes?: number, max_visitors?: number,
 *   opens_in: number, closes_in?: number, lines: {id: string, key: string, state: string, message?: string}[]}} Room
 * @typedef {{key: string, values?: string[], remaining: string | null}} StockItem
 * @typedef {{id: string, rule: string, key?: string, limit?: string, capacity?: string, breaker?: string,
 *   state?: string, left?: number, in_force: boolean, problem?: string}} Override
 * @typedef {{host: string, address: string, version: string, loaded: number, reload_failed: boolean}} FleetNode
 * @typedef {{up: boolean, answers: number, failures: number, latency_sum: number}} Service
 * @typedef {{losses: number, latest_loss?: number, recovering: boolean, restored: number}} Losses
 * @typedef {{done: boolean, warning?: string, nodes: {host: string, address: string, done: boolean}[]}} Change
 * @typedef {{shared: boolean, repeated: boolean, keys: {key: string, remaining?: string}[]}} Adjustment
 * @typedef {{nodes: FleetNode[], reload_error?: string, rules: Rule[], overrides: Override[],
 *   upstreams: (Service & {url: string})[], redis?: Service & Losses & {decides_with: string | null},
 *   standing_overrides: {unshared: number, not_in_force: {rule: string, count: number, problem: string}[]},
 *   state_file?: {path: string, failing: boolean}}} Status
 * @typedef {{key: string, masked: boolean, count: number}} HotKey
 * @typedef {{busiest: HotKey[], most_refused: HotKey[]}} HotKeys
 * @typedef {{rule: string, key: string, limit: string, shadow: boolean, verdict: string, remaining: string,
 *   wait: number, retry_after: number, refill: number, note?: string}} Outcome
 * @typedef {{verdict: string, rule?: string, wait: number, retry_after: number, rules: Outcome[]}} Explanation
 */

const TOKEN = "penstock-token";
const PATIENCE_MS = 10000;

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string} token It is kept until the tab is closed. */
export function keepToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body) {
  const token = sessionStorage.getItem(TOKEN) ?? "";
  const tokenBytes = String.fromCharCode(...new TextEncoder().encode(token));
  const patience = new AbortController();
  setTimeout(() => patience.abort(), PATIENCE_MS);
  const response = await fetch(`v1/${path}`, {
    method,
    headers: token ? { Authorization: `Bearer ${tokenBytes}` } : {},
    body: JSON.stringify(body),
    signal: patience.signal,
  });
  const answer = await response.json();
  if (!response.ok) {
    throw new Refusal(response.status, answer.detail);
  }
  return answer;
}

/** @type {Map<string, string>} The idempotency key of each call whose result is not known. */
const unanswered = new Map();

/**
 * Restocks, tops up or loads. If the same call got no answer last time, it has the same idempotency key.
 * @param {string} path
 * @param {object} body
 * @returns {Promise<Adjustment>}
 */
export async function adjust(path, body) {
  const request = JSON.stringify([path, body]);
  const key = unanswered.get(request) ?? `dashboard ${crypto.getRandomValues(new Uint32Array(4)).join(" ")}`;
  unanswered.set(request, key);
  try {
    const answer = await call("POST", path, { ...body, idempotency_key: key });
    unanswered.delete(request);
    return answer;
  } catch (error) {
    if (!(error instanceof Refusal)) {
      throw new Error("The server did not answer. It is safe to try again: the change is made only once.");
    }
    if (error.status !== 409) {
      unanswered.delete(request);
    }
    throw error;
  }
}
