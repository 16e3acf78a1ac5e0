// The forms that act on one key, adjust it, set an override, and explain a verdict.
import { adjust, call } from "./api.js";
import { chip, duration, element, find, show } from "./dom.js";

/**
 * @typedef {import("./api.js").Rule} Rule
 * @typedef {import("./api.js").Explanation} Explanation
 * @typedef {import("./dom.js").Child} Child
 */

const keyForm = find("#key-form", HTMLFormElement);
const adjustForm = find("#adjust-form", HTMLFormElement);
const overrideForm = find("#override-form", HTMLFormElement);
const target = find("#override-form [name=target]", HTMLSelectElement);
const limit = find("#override-form [name=limit]", HTMLInputElement);
const capacity = find("#override-form [name=capacity]", HTMLInputElement);
const lasting = find("#override-form [name=for]", HTMLInputElement);

/** @type {Rule} */
let rule;

/** @param {string} label @param {string} name */
function field(label, name) {
  return element("label", [label, element("input", [], name === "key" ? { name, required: "" } : { name })]);
}

/** @param {string} value @param {string} text */
function option(value, text) {
  return element("option", [text], { value });
}

function fitOverrideFields() {
  const forces = target.value === "open" || target.value === "closed";
  lasting.disabled = target.value === "standing" || target.value === "unset";
  limit.disabled = forces || target.value === "unset";
  limit.placeholder = limit.disabled ? "" : rule.limit;
  capacity.disabled = forces || lasting.disabled || !rule.kind.endsWith("bucket");
}

/** @param {Rule} chosen */
export function offerTools(chosen) {
  if (chosen.name !== rule?.name) {
    for (const form of [keyForm, adjustForm, overrideForm]) {
      form.reset();
      show(find(`#${form.id} output`, HTMLElement), []);
    }
  }
  rule = chosen;
  const hasLimit = rule.limit !== "" && rule.limit !== "auto";
  const counts = rule.kind !== "breaker" && rule.kind !== "concurrency";
  keyForm.hidden = rule.kind === "breaker";
  adjustForm.hidden = !counts;
  overrideForm.hidden = !hasLimit && !rule.breaker;
  show(find("#key-fields", HTMLElement),
    [...rule.key.map((attribute) => field(attribute, "key")), rule.tiered && field("Tier (optional)", "tier"),
      rule.limit_from && field("Its limit", "limit"),
      rule.billing_date && field("Its billing date", "billing_date")]);
  show(target, [
    hasLimit && option("rule", "the rule's own limit"),
    hasLimit && rule.key.length > 0 && option("key", "the key above"),
    counts && rule.key.length > 0 && option("standing", "the key above, with no end"),
    Boolean(rule.standing_overrides) && option("unset", "the key above: end its standing override"),
    rule.breaker && option("open", "the breaker: open"),
    rule.breaker && option("closed", "the breaker: closed"),
  ]);
  fitOverrideFields();
}

/** @param {string} text A hot key, which has its values joined by commas. */
export function lookUp(text) {
  const values = rule.key.length > 1 ? text.split(",") : [text];
  keyForm.querySelectorAll("input").forEach((input, index) => {
    input.value = values[index] ?? "";
  });
  keyForm.requestSubmit();
}

/**
 * @param {HTMLFormElement} form
 * @param {(fields: FormData, button: string) => Promise<Child[]>} act Returns what to show in the form's output.
 */
export function onSubmit(form, act) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.hasAttribute("aria-busy")) { // a double click must not top a key up twice
      return;
    }
    form.setAttribute("aria-busy", "true");
    const result = await act(new FormData(form), event.submitter?.getAttribute("value") ?? "")
      .catch((error) => [element("span.problem", [error.message])]);
    form.removeAttribute("aria-busy");
    show(find(`#${form.id} output`, HTMLElement), result);
  });
}

/** @param {import("./api.js").Outcome} outcome */
function outcomeLine({ rule: name, key, limit: rate, shadow, verdict, remaining, wait, retry_after, note }) {
  const facts = [rate && `${remaining} left of ${rate}`, wait && `waits ${duration(wait)}`, note,
    retry_after && `retry in ${duration(retry_after)}`, shadow && "a shadow rule, which refuses nothing"];
  return element("p", [
    chip(verdict, verdict === "allow" ? "good" : "bad"), ` ${name} `, key && element("code", [key]),
    element("br"), element("span.quiet", [facts.filter(Boolean).join(" · ")]),
  ]);
}

/** @param {import("./api.js").Outcome} outcome */
function keyLine({ key, limit: rate, verdict, remaining, refill, retry_after, note }) {
  const wait = verdict === "allow" ? refill : retry_after;
  const state = verdict === "allow" ? `${remaining} left of ${rate}` : `refused: ${note}`;
  const more = wait > 0 && `; more in ${duration(wait)}`;
  return element("p", [key && element("code", [`${key} `]), element("b", [state]), more]);
}

/** @param {string} text Lines of NAME=VALUE. */
function readAttributes(text) {
  return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map((line) => {
    const cut = line.indexOf("=");
    if (cut < 1) {
      throw new Error(`Write "${line}" as NAME=VALUE.`);
    }
    return [line.slice(0, cut).trim(), line.slice(cut + 1).trim()];
  }));
}

/**
 * What the answer to a change says of the fleet.
 * @param {import("./api.js").Change} change
 */
export function reach({ warning, nodes }) {
  const lacking = nodes.filter((node) => !node.done).map(({ host, address }) => `${host} ${address}`);
  if (warning) {
    const names = lacking.length > 0 && ` Not confirmed: ${lacking.join(", ")}.`;
    return [element("span.problem", [`But ${warning}.`, names])];
  }
  return nodes.length > 1 ? [` All ${nodes.length} nodes have it.`] : [];
}

/** @param {import("./api.js").Adjustment} adjustment */
export function adjusted({ shared, repeated, keys: [{ key, remaining }] }) {
  const left = repeated ? "had been changed by the earlier try." : `had ${remaining} left afterwards${
    shared ? "" : ", on this node"}.`;
  return [remaining || repeated ? `${key || "It"} ${left}` : "Nothing was changed."];
}

function keyRequest() {
  const fields = new FormData(keyForm);
  const details = ["tier", "limit", "billing_date"].map((name) => [name, fields.get(name) || undefined]);
  return { ...Object.fromEntries(details), rule: rule.name, key: fields.getAll("key") };
}

/** @param {FormData} _fields @param {string} button */
async function useKey(_fields, button) {
  const request = keyRequest();
  if (button !== "reset") {
    /** @type {Explanation} */
    const { rules } = await call("POST", "key", request);
    return rules.length ? rules.map(keyLine) : ["The rule has no figure for this key just now."];
  }
  if (!confirm(`Forget what ${request.key.join(", ") || "everyone"} has used of ${rule.name}?`)) {
    return [];
  }
  const { warning } = await call("POST", "reset", request);
  return [warning ? element("span.problem", [`${warning}.`]) : "The key is as good as new."];
}

/** @param {FormData} fields @param {string} path */
async function adjustKey(fields, path) {
  if (!keyForm.reportValidity()) {
    return [];
  }
  const answer = await adjust(path, { ...keyRequest(), amount: fields.get("amount") });
  adjustForm.reset();
  return adjusted(answer);
}

/** @param {FormData} fields */
async function override(fields) {
  const isOfKey = target.value === "key" || lasting.disabled;
  if (isOfKey && !keyForm.reportValidity()) {
    return [];
  }
  const key = isOfKey ? keyRequest().key : undefined;
  if (lasting.disabled) {
    const change = await call("POST", "standing-overrides", { rule: rule.name, key, limit: fields.get("limit") });
    const ending = change.ended ? "It has ended." : "The key had none.";
    return [change.set ? "In force, with no end." : ending, ...reach(change)];
  }
  const change = await call("POST", "overrides", {
    rule: rule.name,
    key,
    limit: fields.get("limit") ?? undefined,
    capacity: fields.get("capacity") || undefined,
    breaker: limit.disabled ? target.value : undefined,
    for: fields.get("for"),
  });
  const left = duration(Math.round(change.left));
  return [`In force for ${left}.`, change.note && ` But ${change.note}.`, ...reach(change)];
}

/** @param {FormData} fields */
async function explain(fields) {
  const attributes = readAttributes(String(fields.get("attributes")));
  /** @type {Explanation} */
  const answer = await call("POST", "explain", { attributes, cost: fields.get("cost") });
  const passing = answer.rules.length ? "No limit stands in its way." : "No rule covers it, so it would pass.";
  const refusing = answer.rule ? `${answer.rule} would refuse it.` : "No rule covers it, so it would be refused.";
  return [element("b", [answer.verdict === "allow" ? passing : refusing]), ...answer.rules.map(outcomeLine)];
}

target.addEventListener("change", fitOverrideFields);
onSubmit(keyForm, useKey);
onSubmit(adjustForm, adjustKey);
onSubmit(overrideForm, override);
onSubmit(find("#explain-form", HTMLFormElement), explain);
