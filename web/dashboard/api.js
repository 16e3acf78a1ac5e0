// The admin API, and the shapes of its answers.

/**
 * @typedef {{allowed: number[], waiting: number[], refused: number[]}} Series
 * @typedef {{seconds: number, total: Series, rules: Record<string, Series>}} History
 * @typedef {{state: string, calls: number, failures: number, retry_after: number}} Breaker
 * @typedef {{name: string, kind: string, limit: string, capacity?: string, key: string[], tiered: boolean,
 *   shadow: boolean, shared: boolean, active: boolean, keys?: number, queued: number, breaker?: Breaker,
 *   permits?: {limit: number, in_flight: number}, room?: {waiting: number, opens_in: number}}} Rule
 * @typedef {{id: string, rule: string, key?: string, limit?: string, capacity?: string, breaker?: string,
 *   left: number, in_force: boolean, problem?: string}} Override
 * @typedef {{host: string, address: string, version: string, loaded: number, reload_failed: boolean}} FleetNode
 * @typedef {{up: boolean, answers: number, failures: number, latency_sum: number}} Service
 * @typedef {{nodes: FleetNode[], reload_error?: string, rules: Rule[], overrides: Override[],
 *   upstreams: (Service & {url: string})[], redis?: Service & {decides_with: string | null},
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
