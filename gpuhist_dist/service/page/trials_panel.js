// The trials of a tuning job, live, with a column for each parameter that is searched.

import { card, element, muted, patch, scrollingTable } from "./dom.js";
import { count, score, valueText } from "./format.js";

const setting = (value) => (typeof value === "number" ? score(value) : valueText(value ?? "–"));

function table(trials, finished) {
  const names = [...new Set(trials.flatMap(({ params }) => Object.keys(params)))];
  const rows = trials.map((trial) => {
    const cells = [
      [trial.status, trial.error && muted(trial.error, "div")],
      [score(trial.score), trial.best && element("b", {}, " best")],
      count(trial.rounds),
      ...(finished ? [trial.weight ? `${(100 * trial.weight).toFixed(0)}%` : "–"] : []),
      ...names.map((name) => setting(trial.params[name])),
    ];
    const number = element("th", { scope: "row" }, trial.trial);
    return element("tr", { "data-key": trial.trial }, number, cells.map((cell) => element("td", {}, cell)));
  });
  const headings = ["Trial", "Status", "Score", "Rounds", ...(finished ? ["Weight"] : [])];
  return scrollingTable("Trials", [...headings, ...names.map((name) => element("code", {}, name))], rows);
}

export function trialsPanel() {
  const content = element("div", { id: "trials" });
  const trials = new Map();
  let shown = null; // what the table was made of, or null if that has changed

  function add({ trials: changed, replaces_trials }) {
    if (replaces_trials) trials.clear();
    for (const trial of changed) trials.set(trial.trial, trial);
    shown = null;
  }
  function show(job) {
    const final = job.result?.trials.length ? job.result.trials : null;
    if (shown === (final ?? trials)) return;
    shown = final ?? trials;
    const all = final ?? [...trials.values()].sort((a, b) => a.trial - b.trial);
    patch(content, all.length ? table(all, Boolean(final)) : muted("No trial has started."));
  }
  return { node: card("Trials", content), add, show };
}
