// The panel of waiting rooms and stock, and its controls.
import { adjust, call } from "./api.js";
import { chip, count, duration, element, table } from "./dom.js";
import { adjusted, reach } from "./tools.js";

/**
 * @typedef {import("./api.js").Rule} Rule
 * @typedef {import("./api.js").Room} Room
 * @typedef {import("./dom.js").Child} Child
 */

/** @type {Record<string, string>} */
const TONES = { open: "good", paused: "warn", closed: "bad" };

/** @type {Map<string, Child[]>} What came of the latest action, by the part of the panel that it was in. */
const results = new Map();

/** @param {string} text */
const quiet = (text) => element("span.quiet", [text]);

/** @param {string} text @param {string} state @param {string} [style] */
const stateButton = (text, state, style = "") => element(`button.${style}`, [text], { value: state });

/** @param {Room} room */
function stateOf({ state, opens_in, closes_in }) {
  if (state === "closed" || closes_in === 0) {
    return [chip("closed", "bad"), closes_in === 0 && quiet(" by closes_at")];
  }
  if (opens_in > 0) {
    return [state === "paused" && chip(state, "warn"), " ", chip(`opens in ${duration(opens_in)}`)];
  }
  return [closes_in !== undefined && quiet(`closes in ${duration(closes_in)} `), chip(state, TONES[state])];
}

/** @param {Room} room @param {boolean} hasKey */
function visitors({ waiting, passes, max_visitors }, hasKey) {
  const cap = max_visitors ? ` (at most ${count(max_visitors)}${hasKey ? " for each line" : ""})` : "";
  return element("p.visitors", [
    element("span", [element("b", [count(waiting)]), " in line"]),
    passes !== undefined && element("span", [element("b", [count(passes)]), ` in${cap}`]),
  ]);
}

/** @param {Room} room */
function lines(room) {
  return table(room.lines.map(({ id, key, state, message }) => [
    [element("code", [key]), " ", chip(state, TONES[state]), message !== undefined && quiet(` ${message}`)],
    [element("button", [state === "open" ? "Clear" : "Open"],
      { type: "button", "data-end": id, "aria-label": `Open the line of ${key}` })],
  ]));
}

/**
 * Its children are always the same elements, so that a redraw keeps what is typed.
 * @param {Rule} rule
 * @param {Room} room
 */
function roomForm({ name, key }, room) {
  return element("form.sale", [
    element("div.spread", [element("h3", [name]), element("span", stateOf(room))]),
    visitors(room, key.length > 0),
    element("p.message", [room.message]),
    lines(room),
    element("div.fields", [
      ...key.map((attribute) =>
        element("label", [attribute, element("input", [], { name: "key", placeholder: "every line" })])),
      element("label", ["Message for visitors", element("input", [], { name: "message", maxlength: 500 })]),
    ]),
    element("div.buttons", [
      // Enter in a field presses the first button, and must not choose a state for the operator.
      element("button", [], { disabled: "", hidden: "" }),
      stateButton("Pause", "paused"), stateButton("Open", "open"), stateButton("Close", "closed", "danger"),
    ]),
    element("output", results.get(`room ${name}`)),
  ], { "data-room": name, autocomplete: "off" });
}

/** @param {Rule} rule */
function stockList({ name, limit, stock = [] }) {
  const rows = stock.map(({ key, values, remaining }) => [
    [key ? element("code", [key]) : "in all"],
    [remaining === null ? chip("not known", "warn")
      : Number(remaining) === 0 ? chip("none left", "bad") : element("b", [`${remaining} left`])],
    [values && element("button", ["Restock"], { type: "button", "data-restock": name,
      "data-values": JSON.stringify(values), "aria-label": `Restock ${key || name}` })],
  ]);
  return element("div.sale", [
    element("div.spread", [element("h3", [name]), quiet(`a total of ${limit}`)]),
    table(rows),
    element("output", results.get(`stock ${name}`)),
  ]);
}

/** @param {import("./api.js").Status} status */
export function sales({ rules }) {
  const parts = [
    ...rules.flatMap((rule) => (rule.room ? [roomForm(rule, rule.room)] : [])),
    ...rules.filter((rule) => rule.stock?.length).map(stockList),
  ];
  return parts.length ? [element("h2", ["Waiting rooms and stock"]), element("div.sales", parts)] : [];
}

/** @param {string} part @param {Promise<Child[]>} result */
async function keepResult(part, result) {
  results.set(part, await result.catch((error) => [element("span.problem", [error.message])]));
}

/** @param {HTMLFormElement} form @param {string} state */
export async function controlRoom(form, state) {
  const fields = new FormData(form);
  const rule = form.dataset.room;
  const key = fields.getAll("key").some(Boolean) ? fields.getAll("key") : undefined;
  const subject = key ? `the line of ${key.join(", ")}` : "the whole room";
  if (state === "closed" && !confirm(`Close ${subject} of ${rule}? Those who wait will be turned away.`)) {
    return;
  }
  const change = call("POST", "rooms", { rule, state, key, message: fields.get("message") });
  await keepResult(`room ${rule}`, change.then((answer) => {
    form.reset();
    const rest = key && state !== "closed" && answer.room_state !== "open" && answer.room_state !== state;
    return [`${new Date().toLocaleTimeString()}: ${subject} was set to ${state}.`,
      rest && ` But the whole room is ${answer.room_state}.`, ...reach(answer)];
  }));
}

/** @param {string} rule @param {string[]} key */
export async function restock(rule, key) {
  const amount = prompt(`How many are to be added to ${[rule, ...key].join(" ")}?`)?.trim();
  if (amount) {
    await keepResult(`stock ${rule}`, adjust("restock", { rule, key, amount }).then(adjusted));
  }
}
