// Decisions per second, stacked: allowed at once, allowed after a wait, and refused.
import { count, duration, element } from "./dom.js";

/** @typedef {import("./api.js").Series} Series */

/** @type {(keyof Series)[]} */
const LANES = ["allowed", "waiting", "refused"];
const HEIGHT = 100;

/** @type {Series} */
export const IDLE = { allowed: [], waiting: [], refused: [] };

/** @param {number} peak */
function roundTop(peak) {
  const power = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return power * ([1, 2, 3, 4, 5, 6, 8].find((step) => step * power >= peak) ?? 10);
}

/** @param {Series} series @param {number} seconds The chart's width. The newest sample is at its right edge. */
export function chart(series, seconds) {
  const levels = [series.allowed.map(() => 0)];
  for (const lane of LANES) {
    levels.push(levels[levels.length - 1].map((below, index) => below + series[lane][index]));
  }
  const top = roundTop(Math.max(...levels[LANES.length]));
  const edges = levels.map((level) =>
    level.map((value, index) => `${seconds - level.length + index},${(HEIGHT * (1 - value / top)).toFixed(1)}`));
  const areas = LANES.map((lane, index) =>
    element(`polygon.${lane}`, [], { points: [...edges[index + 1], ...[...edges[index]].reverse()].join(" ") }));
  const viewBox = `0 0 ${seconds - 1} ${HEIGHT}`;
  return element("span.chart", [
    element("span.spread", [element("span", [`${count(top)}/s`]), element("span", [`last ${duration(seconds)}`])]),
    element("svg", areas, { viewBox, preserveAspectRatio: "none", "aria-hidden": true }),
  ]);
}

/**
 * The counts for the latest second. They also serve as the chart's legend.
 * @param {Series} series
 */
export function figures(series) {
  return element("span.figures", LANES.map((lane) =>
    element(`span.${lane}`, [element("b", [count(series[lane].at(-1) ?? 0)]), ` ${lane}`])));
}
