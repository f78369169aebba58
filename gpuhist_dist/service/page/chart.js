"use strict";

// `append` makes a text node of a string, so users' text is never parsed as HTML.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const element = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svgElement = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number) => number.toLocaleString("en");
const score = (value) => (value == null ? "–" : String(Number(value.toPrecision(5))));

// About `wanted` round numbers that cover the range.
function ticks(low, high, wanted, minStep = 0) {
  const rough = Math.max((high - low || Math.abs(high) || 1) / wanted, minStep);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

// One metric. `curves` is a list of [data set, a score for each round]. `bestRound` is marked, and
// the caption shows `modelRounds` unless the pointer is on the chart. Either may be null.
function chart(metric, curves, width, { bestRound, modelRounds }) {
  const [height, left, right, top, bottom] = [300, 58, 20, 24, 26];
  const rounds = Math.max(...curves.map(([, scores]) => scores.length));
  const known = curves.flatMap(([, scores]) => scores).filter((value) => value != null);
  const extreme = (pick) => known.reduce((a, b) => pick(a, b), known[0] ?? 0);
  const levels = ticks(extreme(Math.min), extreme(Math.max), 6);
  const [low, high] = [levels[0], levels.at(-1)];
  const x = (round) => left + (round / rounds) * (width - left - right);
  const y = (value) => top + ((high - value) / (high - low)) * (height - top - bottom);

  const svg = svgElement("svg", { width, height, role: "img", "aria-label": `${metric} by round` });
  for (const level of levels) {
    svg.append(
      svgElement("line", { x1: left, x2: width - right, y1: y(level), y2: y(level) }),
      svgElement("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, score(level)),
    );
  }
  for (const round of ticks(0, rounds, width / 90, 1).filter((round) => round <= rounds)) {
    svg.append(svgElement("text", { x: x(round), y: height - 6, "text-anchor": "middle" }, count(round)));
  }
  const stride = Math.ceil(rounds / (2 * width));
  for (const [name, scores] of curves) {
    let [d, drawing] = ["", false];
    scores.forEach((value, index) => {
      if (index % stride && index < scores.length - 1) return;
      const point = `${x(index + 1).toFixed(1)},${y(value).toFixed(1)}`;
      if (value != null) d += drawing ? `L${point}` : `M${point}h0`;
      drawing = value != null;
    });
    svg.append(svgElement("path", { d, class: name }));
  }
  if (bestRound) {
    const at = x(bestRound);
    const anchor = at < left + 60 ? "start" : at > width - 60 ? "end" : "middle";
    const label = `best round ${count(bestRound)}`;
    svg.append(
      svgElement("line", { class: "best", x1: at, x2: at, y1: top - 4, y2: height - bottom }),
      svgElement("text", { class: "best", x: at, y: top - 10, "text-anchor": anchor }, label),
    );
    for (const [name, scores] of curves) {
      const value = scores[bestRound - 1];
      if (value != null) svg.append(svgElement("circle", { class: name, cx: at, cy: y(value), r: 4 }));
    }
  }

  const caption = element("figcaption", {});
  const cursor = svgElement("line", { class: "cursor", y1: top, y2: height - bottom });
  const defaultRound = modelRounds || rounds;
  const showRound = (round) => {
    const visibility = round === defaultRound ? "hidden" : "visible";
    fill(cursor, { x1: x(round), x2: x(round), visibility }, []);
    caption.replaceChildren(
      element("b", {}, metric),
      ...curves.map(([name, scores]) =>
        element("span", { class: name }, `● ${name} ${score(scores[round - 1])}`),
      ),
      element("span", { class: "muted" }, `round ${count(round)}`),
    );
  };
  svg.append(cursor);
  svg.onpointermove = ({ offsetX }) => {
    const round = Math.round(((offsetX - left) / (width - left - right)) * rounds);
    showRound(Math.min(Math.max(round, 1), rounds));
  };
  svg.onpointerleave = () => showRound(defaultRound);
  showRound(defaultRound);
  return element("figure", {}, caption, svg);
}
