// Learning curves of one metric. The pointer or the arrow keys choose a round to read.

import { element, patch, svgElement } from "./dom.js";
import { axisLabels, count, score } from "./format.js";

const [HEIGHT, RIGHT, TOP, BOTTOM, CHARACTER_WIDTH] = [300, 24, 24, 26, 7.5];
const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -1e10, End: 1e10 };

// About `wanted` round numbers that cover the range.
function ticks(low, high, wanted, minStep) {
  const rough = Math.max((high - low || Math.abs(high) || 1) / wanted, minStep);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

// A curve has `label`, `colour` (a class) and `scores`. It may have `rounds`, if its scores are not
// of every round; `kept`, the round at which its model ends; and `best`, a round to mark.
const lastRound = ({ rounds, scores }) => rounds?.at(-1) ?? scores.length;

function scoreAt(curve, round) {
  if (round > lastRound(curve)) return null;
  return curve.scores[curve.rounds ? curve.rounds.findLastIndex((one) => one <= round) : round - 1];
}

function scales(curves, width) {
  let [low, high] = [Infinity, -Infinity];
  for (const { scores } of curves) {
    for (const value of scores) if (value != null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  if (low > high) low = high = 0;
  const levels = ticks(low, high, 6, Math.abs(high) * 1e-9);
  const labels = axisLabels(levels);
  const left = 12 + CHARACTER_WIDTH * Math.max(...labels.map((label) => label.length));
  const rounds = Math.max(1, ...curves.map(lastRound));
  const span = Math.max(width - left - RIGHT, 1);
  return {
    levels, labels, left, rounds, width,
    x: (round) => left + (round / rounds) * span,
    y: (value) => TOP + ((levels.at(-1) - value) / (levels.at(-1) - levels[0])) * (HEIGHT - TOP - BOTTOM),
    roundAt: (x) => Math.round(((x - left) / span) * rounds),
  };
}

function axes({ levels, labels, left, rounds, width, x, y }) {
  const text = (attributes, words) => svgElement("text", attributes, words);
  return [
    levels.map((level, index) => [
      svgElement("line", { x1: left, x2: width - RIGHT, y1: y(level), y2: y(level) }),
      text({ class: "level", x: left - 8, y: y(level) + 4, "text-anchor": "end" }, labels[index]),
    ]),
    ticks(0, rounds, width / 90, 1)
      .filter((round) => round <= rounds)
      .map((round) => text({ x: x(round), y: HEIGHT - 6, "text-anchor": "middle" }, count(round))),
  ];
}

function line(curve, { width, x, y }) {
  const { scores, rounds, colour, best } = curve;
  const stride = Math.ceil(scores.length / (2 * width));
  let [d, drawing] = ["", false];
  scores.forEach((value, index) => {
    if (index % stride && index < scores.length - 1) return;
    const point = `${x(rounds?.[index] ?? index + 1).toFixed(1)},${y(value).toFixed(1)}`;
    if (value != null) d += drawing ? `L${point}` : `M${point}h0`;
    drawing = value != null;
  });
  const marked = best ? scoreAt(curve, best) : null;
  return [
    svgElement("path", { d, class: colour }),
    marked != null && svgElement("circle", { class: colour, cx: x(best), cy: y(marked), r: 4 }),
  ];
}

function bestRound(round, { left, width, x }) {
  const at = x(round);
  const anchor = at < left + 60 ? "start" : at > width - 60 ? "end" : "middle";
  return [
    svgElement("line", { class: "best", x1: at, x2: at, y1: TOP - 4, y2: HEIGHT - BOTTOM }),
    svgElement("text", { class: "best", x: at, y: TOP - 10, "text-anchor": anchor }, `best round ${count(round)}`),
  ];
}

// What all of the values are, or null if they differ.
const shared = (values) => (new Set(values).size === 1 ? values[0] : null);

// Gives a figure, and a function that shows curves in it. A chosen round stays as they grow.
export function makeChart(signal) {
  const [caption, plot] = [element("figcaption"), svgElement("g")];
  const cursor = svgElement("line", { class: "cursor", y1: TOP, y2: HEIGHT - BOTTOM });
  const svg = svgElement("svg", { height: HEIGHT, role: "img", tabindex: 0 }, plot, cursor);
  const figure = element("figure", {}, caption, svg);
  let [metric, curves, scale, chosen] = ["", [], null, null];

  const shownRound = (curve) => chosen ?? (curve.kept || lastRound(curve));
  function choose(round) {
    if (!scale) return;
    chosen = round === null ? null : Math.min(Math.max(round, 1), scale.rounds);
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, chosen === null ? -10 : scale.x(chosen));
    const common = shared(curves.map(shownRound));
    const reading = (curve) => [`● ${curve.label} `, element("b", {}, score(scoreAt(curve, shownRound(curve))))];
    patch(
      caption,
      element("b", {}, metric),
      curves.map((curve) => element("span", { class: curve.colour }, reading(curve))),
      element("span", { class: "muted" }, common ? `round ${count(common)}` : "where each ends"),
    );
  }
  function draw() {
    if (!figure.clientWidth || !curves.length) return;
    scale = scales(curves, figure.clientWidth);
    const best = shared(curves.map((curve) => curve.best));
    patch(plot, axes(scale), curves.map((curve) => line(curve, scale)), best ? bestRound(best, scale) : null);
    choose(chosen);
  }

  svg.onpointermove = ({ clientX }) => choose(scale?.roundAt(clientX - svg.getBoundingClientRect().left));
  svg.onpointerleave = svg.onblur = () => choose(null);
  svg.onkeydown = (event) => {
    if (!(event.key in KEY_STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(shownRound(curves[0]) + KEY_STEPS[event.key]);
  };
  addEventListener("resize", draw, { signal });
  return {
    figure,
    show(name, given) {
      [metric, curves] = [name, given];
      svg.setAttribute("aria-label", `${metric} by round. The arrow keys choose a round.`);
      draw();
    },
  };
}
