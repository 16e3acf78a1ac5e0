// Asks the server for its state every second, and acts on clicks.
import { Refusal, call, keepToken } from "./api.js";
import { element, find, show } from "./dom.js";
import * as panels from "./panels.js";
import { controlRoom, restock, sales } from "./sale.js";
import { lookUp, offerTools, onSubmit } from "./tools.js";

const REFRESH_MS = 1000;
const FILTER_FROM = 10; // the filter box is shown when there are at least this many rules

const main = find("main", HTMLElement);
const signIn = find("#sign-in", HTMLFormElement);
const filter = find("#filter", HTMLInputElement);
const reload = find("#reload", HTMLButtonElement);

let chosen = "";
let latestRefresh = 0;
let warning = ""; // about the latest change that has no form to show it in

/** @param {string} id @param {import("./dom.js").Child[]} children */
function fill(id, children) {
  show(find(`#${id}`, HTMLElement), children);
}

/** @param {(string | false | undefined)[]} messages */
function showAlerts(messages) {
  fill("alerts", messages.map((message) => message && element("p.alert", [message])));
}

async function readState() {
  /** @type {[import("./api.js").Status, import("./api.js").History]} */
  const [status, history] = await Promise.all([call("GET", "status"), call("GET", "history")]);
  const { rules } = status;
  const rule = rules.find(({ name }) => name === chosen) ?? rules.find(({ key }) => key.length) ?? rules.at(0);
  return { status, history, rule, hotKeys: rule && await call("GET", `hot-keys/${encodeURIComponent(rule.name)}`) };
}

/** @param {Awaited<ReturnType<typeof readState>>} state */
function render({ status, history, rule, hotKeys }) {
  showAlerts([...panels.alerts(status), warning]);
  fill("health", panels.health(status));
  fill("overview", panels.overview(history));
  fill("sales", sales(status));
  filter.hidden = status.rules.length < FILTER_FROM && !filter.value;
  fill("rules", panels.cards(status, history, filter.value, rule?.name ?? ""));
  fill("protection", panels.protection(status));
  fill("nodes", panels.nodes(status));
  fill("overrides", panels.overrides(status));
  find("#chosen", HTMLElement).hidden = !rule;
  if (rule) {
    fill("hot-keys", panels.hotKeys(rule, hotKeys));
    offerTools(rule);
  }
  signIn.hidden = true;
  main.hidden = reload.hidden = false;
  main.classList.remove("stale");
}

/** @param {Error} error */
function showFailure(error) {
  if (error instanceof Refusal && error.status === 401) {
    signIn.hidden = false;
    main.hidden = reload.hidden = true;
    showAlerts([]);
  } else {
    main.classList.add("stale");
    showAlerts([error instanceof Refusal ? error.message : "The server does not answer. These figures are old."]);
  }
}

async function refresh() {
  const number = ++latestRefresh;
  await readState().then((state) => number === latestRefresh && render(state), showFailure);
}

async function keepRefreshing() {
  if (!document.hidden && signIn.hidden) {
    await refresh();
  }
  setTimeout(keepRefreshing, REFRESH_MS);
}

/**
 * Sends a change to the server. A 422 (a refused reload) is not shown as a failure, since the status reports it.
 * @param {string} method
 * @param {string} path
 */
function change(method, path) {
  call(method, path).then((answer) => {
    warning = answer.warning ? `At ${new Date().toLocaleTimeString()}: ${answer.warning}.` : "";
    refresh();
  }, (error) => (error.status === 422 ? refresh() : showFailure(error)));
}

document.addEventListener("click", ({ target }) => {
  const { rule, key, end, restock: total, values } =
    (target instanceof Element && target.closest("button")?.dataset) || {};
  if (rule !== undefined) {
    chosen = rule;
    refresh();
  } else if (key !== undefined) {
    lookUp(key);
  } else if (end !== undefined) {
    change("DELETE", `overrides/${encodeURIComponent(end)}`);
  } else if (total !== undefined && values !== undefined) {
    restock(total, JSON.parse(values)).then(refresh);
  }
});
find("#sales", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement) {
    controlRoom(event.target, event.submitter?.getAttribute("value") ?? "").then(refresh);
  }
});
reload.addEventListener("click", () => change("POST", "reload"));
filter.addEventListener("input", refresh);
onSubmit(signIn, async (fields) => {
  keepToken(String(fields.get("token")));
  render(await readState());
  signIn.reset();
  return [];
});
keepRefreshing();
