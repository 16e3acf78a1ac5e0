// The panels that show the server's state. Each function returns the child elements of one part of the page.
import { IDLE, chart, figures } from "./chart.js";
import { chip, count, duration, element, table } from "./dom.js";

/**
 * @typedef {import("./api.js").Status} Status
 * @typedef {import("./api.js").Rule} Rule
 * @typedef {import("./api.js").History} History
 * @typedef {import("./dom.js").Child} Child
 */

const CARDS_MAX = 60;
const HOT_KEYS_MAX = 6;

/** @param {string} text */
const quiet = (text) => element("span.quiet", [text]);

/** @param {Status} status */
export function health({ nodes, redis, upstreams, rules }) {
  const down = upstreams.filter((upstream) => !upstream.up).length;
  const open = rules.filter((rule) => rule.breaker?.state.endsWith("open")).length;
  return [
    quiet(`${nodes[0].host} ${nodes[0].address}`),
    chip(`rules ${nodes[0].version}`),
    nodes.some((node) => node.version !== nodes[0].version) && chip("nodes differ in their rules", "warn"),
    redis && (redis.up ? chip("Redis up", "good") : chip("Redis down", "bad")),
    redis && redis.losses > 0 && chip(`${count(redis.losses)} loss${redis.losses > 1 ? "es" : ""} in Redis`, "warn"),
    redis?.decides_with === "module" && chip("Redis module"),
    redis?.decides_with === "both" && chip("Redis module on some primaries", "warn"),
    down > 0 && chip(`${down} upstream${down > 1 ? "s" : ""} down`, "bad"),
    open > 0 && chip(`${open} breaker${open > 1 ? "s" : ""} open`, "bad"),
  ];
}

/** @param {Status} status */
export function alerts({ reload_error, state_file, redis, standing_overrides }) {
  return [
    reload_error && `The last reload was refused, and the old rules go on.\n${reload_error}`,
    state_file?.failing && `The state cannot be saved to ${state_file.path}, so a restart would forgive charges.`,
    redis?.recovering &&
      "Redis may have lost data. Hard caps follow on_store_failure until the nodes have restored it.",
    !redis?.up && standing_overrides.unshared > 0 &&
      `${count(standing_overrides.unshared)} changes of standing overrides have not reached Redis yet.`,
    ...standing_overrides.not_in_force.map(({ rule, count: number, problem }) =>
      `${count(number)} standing override${number > 1 ? "s" : ""} of ${rule} cannot apply: ${problem}.`),
  ];
}

/** @param {History} history */
export function overview({ total, seconds }) {
  return [element("h2", ["Requests per second on this node"]), figures(total), chart(total, seconds)];
}

/** @param {Rule} rule */
function summary({ kind, key, capacity, keys, standing_overrides: standing }) {
  return [kind, capacity && `capacity ${capacity}`, key.length && `per ${key.join(", ")}`,
    key.length && keys && `${count(keys)} key${keys > 1 ? "s" : ""}`,
    standing && `${count(standing)} standing override${standing > 1 ? "s" : ""}`].filter(Boolean).join(" · ");
}

/** @param {Rule} rule @param {Status} status @param {History} history @param {boolean} isChosen */
function card(rule, status, history, isChosen) {
  const series = Object.keys(history.rules).includes(rule.name) ? history.rules[rule.name] : IDLE;
  const overrides = status.overrides.filter((override) => override.rule === rule.name && override.in_force);
  return element("button.rule.panel", [
    element("span.spread", [
      element("strong", [rule.name]),
      element("span", [rule.permits ? `${count(rule.permits.limit)} at once` : rule.limit]),
    ]),
    element("span", [
      quiet(`${summary(rule)} `),
      rule.shared && chip("shared"),
      rule.shadow && chip("shadow"),
      !rule.active && chip("not active now"),
      overrides.length > 0 && chip("overridden", "warn"),
    ]),
    chart(series, history.seconds),
    figures(series),
  ], { type: "button", "data-rule": rule.name, "aria-pressed": isChosen });
}

/** @param {Status} status @param {History} history @param {string} filter @param {string} chosen */
export function cards(status, history, filter, chosen) {
  const matching = status.rules.filter((rule) => rule.name.toLowerCase().includes(filter.trim().toLowerCase()));
  return [
    ...matching.slice(0, CARDS_MAX).map((rule) => card(rule, status, history, rule.name === chosen)),
    matching.length > CARDS_MAX && quiet(`${count(matching.length - CARDS_MAX)} more: filter them by name.`),
    !matching.length && quiet(status.rules.length ? "No rule has such a name." : "The file has no rules."),
  ];
}

/** @param {Rule} rule @returns {Child[][][]} */
function protectionRows({ name, breaker, permits, queued }) {
  /** @type {Record<string, string>} */
  const tones = { closed: "good", open: "bad", "forced open": "bad" };
  const rows = [];
  if (breaker) {
    const detail = breaker.state === "open" ? `next trial in ${duration(breaker.retry_after)}`
      : `${count(breaker.failures)} of ${count(breaker.calls)} failed`;
    rows.push([[quiet("breaker")], [quiet(`${detail} `), chip(breaker.state, tones[breaker.state] ?? "warn")]]);
  }
  if (permits || queued) {
    const inFlight = permits && quiet(`${count(permits.in_flight)} in flight · `);
    rows.push([[quiet("queue")], [inFlight, `${count(queued)} queued`]]);
  }
  return rows.map((cells) => [[name], ...cells]);
}

/** @param {Status} status */
export function protection({ rules }) {
  const rows = rules.flatMap(protectionRows);
  return rows.length ? [element("h2", ["Breakers and queues"]), table(rows)] : [];
}

/** @param {string} name @param {import("./api.js").Service} service @returns {Child[][]} */
function serviceRow(name, { up, answers, failures, latency_sum }) {
  const mean = answers ? `mean ${duration(latency_sum / answers)} · ` : "";
  const state = up ? chip("up", "good") : chip("down", "bad");
  return [[element("code", [name])], [quiet(`${mean}${count(failures)} failed `), (answers > 0 || !up) && state]];
}

/** @param {Status} status */
export function nodes(status) {
  const own = status.nodes[0];
  const services = status.upstreams.map((upstream) => serviceRow(upstream.url, upstream));
  if (status.redis) {
    services.push(serviceRow("Redis", status.redis));
  }
  return [
    element("h2", ["Nodes and their rule files"]),
    table(status.nodes.map((node) => [
      [`${node.host} `, quiet(`${node.address}${node === own ? " (this one)" : ""}`)],
      [node.reload_failed && chip("reload refused", "bad"), " ",
        chip(node.version, node.version === own.version ? "" : "warn")],
    ])),
    services.length > 0 && element("h2", ["Behind this node"]),
    services.length > 0 && table(services),
    status.redis?.latest_loss !== undefined && element("p.quiet", [
      `Redis may have lost data, last at ${new Date(status.redis.latest_loss * 1000).toLocaleString()}. `,
      `This node has restored ${count(status.redis.restored)} key${status.redis.restored === 1 ? "" : "s"}.`,
    ]),
  ];
}

/** @param {Status} status */
export function overrides(status) {
  const rows = status.overrides.map(({ id, rule, key, limit, capacity, breaker, state, left, problem }) => [
    [`${rule} `, key !== undefined && element("code", [key]), problem && element("p.problem", [problem])],
    [element("b", [limit ?? state ?? `forced ${breaker}`]), capacity && quiet(` capacity ${capacity}`)],
    [left !== undefined && quiet(`${duration(left)} left`)],
    [element("button", ["End"], { type: "button", "data-end": id, "aria-label": `End the override of ${rule}` })],
  ]);
  return rows.length ? [element("h2", ["Overrides"]), table(rows)] : [];
}

/** @param {string} title @param {string} lane @param {import("./api.js").HotKey[]} keys */
function ranking(title, lane, keys) {
  const items = keys.slice(0, HOT_KEYS_MAX).map(({ key, masked, count: requests }) => {
    const text = element("code", [key], { title: masked ? "Masked, since it may be a secret" : key });
    const name = masked ? text : element("button.link", [text], { type: "button", "data-key": key });
    return element("li", [
      element("span.spread", [name, quiet(count(requests))]),
      element("progress", [], { value: requests, max: keys[0].count, "aria-hidden": true }),
    ]);
  });
  return element(`div.${lane}`, [quiet(title), items.length ? element("ol", items) : element("p", ["None lately"])]);
}

/** @param {Rule} rule @param {import("./api.js").HotKeys} keys */
export function hotKeys(rule, { busiest, most_refused }) {
  if (!rule.key.length) {
    return [element("h2", [rule.name]), quiet("It has no key, so all requests count together.")];
  }
  return [
    element("h2", [`Hot keys of ${rule.name}`]),
    element("div.rankings", [ranking("Busiest", "allowed", busiest), ranking("Most refused", "refused", most_refused)]),
  ];
}
