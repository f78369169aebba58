// The parts of a job's view that are made from its events and its result.

import { makeChart } from "./chart.js";
import { card, element, muted, patch } from "./dom.js";
import { bar, isFinished, lastKeptRound } from "./job_parts.js";

export function curvesPanel(signal) {
  const empty = muted("No round has been scored.");
  const node = card("Learning curve", empty);
  const metrics = new Map(); // for each, a chart and the scores by data set
  let bestSoFar = null;

  function add({ first, history, best_round }) {
    bestSoFar = best_round;
    for (const [data, byMetric] of Object.entries(history)) {
      for (const [metric, added] of Object.entries(byMetric)) {
        if (!metrics.has(metric)) metrics.set(metric, { chart: makeChart(signal), sets: {} });
        const scores = (metrics.get(metric).sets[data] ??= []);
        scores.length = first;
        for (const value of added) scores.push(value);
      }
    }
  }
  function show(job) {
    const kept = lastKeptRound(job);
    const best = job.job.early_stopping_rounds ? (kept ?? bestSoFar) : null;
    empty.hidden = metrics.size > 0;
    for (const [metric, { chart, sets }] of metrics) {
      if (!chart.figure.parentNode) node.append(chart.figure);
      const curves = Object.entries(sets).map(([label, scores]) => ({ label, colour: label, scores, kept, best }));
      chart.show(metric, curves);
    }
  }
  return { node, add, show };
}

export function importancePanel() {
  const list = element("div", { id: "importances", tabindex: 0, role: "region", "aria-label": "Importance" });
  function show(job) {
    const all = job.result?.importances ?? [];
    const absent = isFinished(job) ? "There is no model." : "Shown once the model is trained.";
    const rows = all.map(({ feature, share }) =>
      element(
        "div",
        { class: "share", title: feature },
        element("span", {}, feature),
        muted(`${(100 * share).toFixed(1)}%`),
        bar(share / all[0].share),
      ),
    );
    patch(list, rows.length ? rows : muted(job.result ? "The model has no splits." : absent));
  }
  return { node: card(["Importance ", muted("share of gain")], list), show };
}

// It follows its end, unless the user has scrolled away from there.
export function logPanel() {
  const list = element("ol", { id: "log", tabindex: 0, "aria-label": "Log" });
  const unshown = document.createDocumentFragment();

  function add({ time, level, text, state, error }) {
    const clock = element("time", { datetime: time }, new Date(time).toLocaleTimeString());
    const words = state ? [element("b", {}, state), error && `: ${error}`] : text;
    unshown.append(element("li", {}, clock, element("span", { class: level }, words)));
  }
  function show() {
    if (!unshown.firstChild) return;
    const atEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 8;
    list.append(unshown);
    if (atEnd) list.scrollTop = list.scrollHeight;
  }
  return { node: card("Log", list), add, show };
}
