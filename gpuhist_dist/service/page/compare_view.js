// Several jobs: their curves on one chart, and the settings in which they differ.

import { amend, query } from "./address.js";
import { request } from "./api.js";
import { makeChart } from "./chart.js";
import { card, element, heading, muted, patch, scrollingTable } from "./dom.js";
import { duration, valueText } from "./format.js";
import { backLink, badge, jobLink, lastKeptRound, mainScore, progress, title } from "./job_parts.js";
import { listen, refresher } from "./live.js";
import { loadError } from "./messages.js";

const curveName = ({ data, metric }) => `${data} ${metric}`;
const colour = (position) => `series-${position}`;

// A copy keeps its original's name, so equal names get the start of their ids.
function label(job, jobs) {
  const isUnique = jobs.filter((other) => title(other) === title(job)).length === 1;
  return isUnique ? title(job) : `${title(job)} (${job.id.slice(0, 6)})`;
}

function differencesTable({ jobs, differences }) {
  const row = (name, cells) =>
    element("tr", {}, element("th", { scope: "row" }, name), cells.map((cell) => element("td", {}, cell)));
  const names = jobs.map((job, position) => [
    element("span", { class: colour(position) }, "● "),
    jobLink(job, label(job, jobs)),
  ]);
  const settings = Object.entries(differences).map(([name, values]) =>
    row(element("code", {}, name), values.map((value) => (value === null ? "–" : valueText(value)))),
  );
  const rows = [
    row("State", jobs.map(badge)),
    row("Owner", jobs.map(({ owner }) => owner)),
    row("Score", jobs.map(mainScore)),
    row("Progress", jobs.map((job) => progress(job))),
    row("Time", jobs.map(duration)),
  ];
  return [
    scrollingTable("Differences", ["", ...names], [rows, settings]),
    !settings.length && muted("Their data, fields and parameters are the same.", "p"),
  ];
}

export function showComparison({ root, signal, ready }) {
  const ids = query().get("compare");
  const [problem, absent, differences] = [element("div"), muted("", "p"), element("div")];
  const chart = makeChart(signal);
  const onchange = () => {
    amend({ curve: choice.value });
    render();
  };
  const choice = element("select", { "aria-label": "Curve", onchange });
  const content = element(
    "div",
    { class: "stack", hidden: true },
    card("Learning curves", choice, chart.figure, absent),
    card("What differs", differences),
  );
  root.append(backLink(), element("div", { class: "heading" }, heading("Comparison")), problem, content);
  let [found, error] = [null, null];

  function render() {
    patch(problem, loadError("The comparison", error));
    if (!found) return;
    content.hidden = false;
    const names = [...new Set(found.curves.map(curveName))];
    const preferred = [query().get("curve"), ...found.jobs.map(({ score }) => score && curveName(score)), ...names];
    const name = preferred.find((one) => names.includes(one));
    patch(choice, names.map((one) => element("option", {}, one)));
    choice.value = name;
    choice.hidden = chart.figure.hidden = !name;

    const curveOf = (job) => found.curves.find((curve) => curve.job === job.id && curveName(curve) === name);
    const curves = found.jobs.map((job, position) => {
      const kept = lastKeptRound(job);
      const best = job.job.early_stopping_rounds && kept;
      return curveOf(job) && { ...curveOf(job), label: label(job, found.jobs), colour: colour(position), kept, best };
    });
    chart.show(name, curves.filter(Boolean));
    const without = found.jobs.filter((job) => !curveOf(job)).map((job) => label(job, found.jobs));
    patch(absent, without.length > 0 && `No ${name ?? "learning"} curve: ${without.join(", ")}`);
    patch(differences, differencesTable(found));
  }

  const comparison = refresher(async (isLatest) => {
    const path = `v1/comparison?${new URLSearchParams({ jobs: ids })}`;
    const answer = await request(path, { signal }).catch((failure) => failure);
    if (!isLatest()) return;
    [found, error] = answer instanceof Error ? [found, answer] : [answer, null];
    render();
    ready();
    return !error || error.status < 500 && error.status !== null;
  }, signal);

  listen((events) => {
    const concerns = ({ kind, data }) => kind === "open" || (kind === "job" && ids.includes(data.id));
    if (events.some(concerns)) comparison.soon();
  }, signal);
}
