// Keeps a waiting page up to date without reloading it. It asks for the page again, and copies what has changed.
// The gateway strips the indentation and the lines that start with //.
/* global showLocalDates */
const { poll, state: firstState, ms } = /** @type {HTMLElement} */ (document.currentScript).dataset;
const isForm = poll !== "page";

/** @param {Node} node @returns {Node[]} */
const nodesIn = node => /SCRIPT|#comment/.test(node.nodeName) || node.nodeValue?.trim() === "" ? []
  : [node, ...[...node.childNodes].flatMap(nodesIn)];
/** @param {Node} node */
const valueOf = node => node instanceof Element ? node.outerHTML.split(">")[0] : node.nodeValue;

// Values are compared with those that the gateway last sent, so the changes of a page's own scripts stay.
const root = document.documentElement;
let nodes = nodesIn(root);
let values = nodes.map(valueOf);

/** @param {Node} node @param {Node} source */
function copy(node, source) {
  node.nodeValue = source.nodeValue;
  for (const { name, value } of source instanceof Element ? source.attributes : []) {
    /** @type {Element} */ (node).setAttribute(name, value);
  }
}

/** @param {string} html */
function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html").documentElement;
  page.querySelectorAll("noscript").forEach(element => element.remove());
  const fresh = nodesIn(page), freshValues = fresh.map(valueOf);
  if (`${fresh.map(node => node.nodeName)}` === `${nodes.map(node => node.nodeName)}`) {
    fresh.forEach((node, i) => freshValues[i] === values[i] || copy(nodes[i], node));
  } else {
    copy(root, page);
    root.replaceChildren(...page.childNodes);
    nodes = nodesIn(root);
  }
  values = freshValues;
  showLocalDates();
}

async function refresh() {
  const { origin, pathname, search } = location;
  const url = `${origin}${pathname}${search ? `${search}&` : "?"}penstock-poll=${poll}`;
  const answer = await fetch(url, { headers: { Accept: "text/html" }, redirect: "manual" });
  const [state, nextMs] = (answer.headers.get("Penstock-Room") || "").split(";ms=");
  if (!state && answer.status >= 500) {
    throw answer;
  }
  // A poll is given no ticket, so a page that may have none reloads as soon as the line takes visitors.
  const lacksTicket = /^(full|closed|sold-out)$/.test(`${firstState}`) && !/^(closed|sold-out)$/.test(state);
  if (!isForm && (lacksTicket || /^(turn|ready|)$/.test(state))) {
    return location.reload();
  }
  if (state) {
    show(await answer.text());
  }
  if (nextMs) {
    return !isForm && state === "no-cookies" ? setTimeout(() => location.reload(), +nextMs) : wait(+nextMs);
  }
}

// The page reloads only once the gateway answers. A browser's error page would not retry, and so miss the turn.
/** @param {number} delay */
function wait(delay) {
  setTimeout(() => refresh().catch(() => wait(1000 + 2000 * Math.random())), delay);
}

wait(navigator.cookieEnabled ? Number(ms) : 0);
