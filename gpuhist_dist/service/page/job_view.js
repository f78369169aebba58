// One job, live.

import { address } from "./address.js";
import { jobPath, request } from "./api.js";
import { card, element, heading, patch } from "./dom.js";
import { count, dateTime, duration } from "./format.js";
import { jobActions } from "./job_actions.js";
import { followEvents } from "./job_events.js";
import { curvesPanel, importancePanel, logPanel } from "./job_panels.js";
import { UNITS, backLink, badge, mainScore, place, progress, title } from "./job_parts.js";
import { listen, refresher } from "./live.js";
import { loadError } from "./messages.js";
import { trialsPanel } from "./trials_panel.js";

function facts(job) {
  const fact = (id, label, value) =>
    element("div", { "data-key": id }, element("dt", {}, label), element("dd", { id }, value));
  const source = job.needs && element("a", { href: address({ job: job.needs }) }, job.needs);
  return element(
    "dl",
    { class: "card facts" },
    fact("progress", UNITS[job.kind], progress(job)),
    job.kind !== "predict" && fact("score", "Score", mainScore(job)),
    fact("owner", "Owner", job.owner),
    job.priority !== 0 && fact("priority", "Priority", job.priority),
    fact("workers", "Workers", job.workers ?? "–"),
    fact("restarts", "Restarts", count(job.restarts)),
    job.suspensions > 0 && fact("suspensions", "Suspensions", count(job.suspensions)),
    fact("time", "Time", duration(job)),
    fact("submitted", "Submitted", dateTime(job.submitted_at)),
    source && fact("needs", "Model of job", source),
    fact("id", "Id", element("code", {}, job.id)),
    job.result?.out && fact("out", "Written to", element("code", {}, job.result.out)),
  );
}

function summary(job, actions) {
  const note = (id, kind, text) => text && element("p", { id, "data-key": id, class: kind }, text);
  return [
    element(
      "div",
      { class: "heading" },
      heading(title(job)),
      element("span", { id: "badge" }, badge(job)),
      element("div", { class: "actions" }, actions),
    ),
    note("error", "alert", job.error),
    note("waiting", "note", place(job)),
    note("warnings", "note", job.warnings.join("\n") || null),
    facts(job),
  ];
}

export function showJob({ root, query, user, signal, ready }) {
  const id = query.get("job");
  const gone = new AbortController();
  const following = AbortSignal.any([signal, gone.signal]);
  const [curves, trials] = [curvesPanel(following), trialsPanel()];
  const [importance, log] = [importancePanel(), logPanel()];
  const [top, definition] = [element("div"), element("pre")];
  const learning = element("div", { class: "columns", hidden: true }, curves.node, trials.node, importance.node);
  const rest = element("div", { class: "columns", hidden: true }, log.node, card("Job", definition));
  root.append(backLink(), top, learning, rest);
  let [job, error] = [null, null];

  function render() {
    if (following.aborted) return;
    patch(top, loadError("The job", error), job && summary(job, jobActions(job, user, detail.now)));
    if (!job) return;
    document.title = `${title(job)} · gpuhist`;
    [learning.hidden, rest.hidden] = [job.kind === "predict", false];
    [curves.node.hidden, trials.node.hidden] = [job.kind === "tune", job.kind !== "tune"];
    learning.classList.toggle("whole", job.kind === "tune"); // the trials have many columns
    patch(definition, JSON.stringify(job.job, null, 2));
    for (const panel of [curves, trials, importance, log]) panel.show(job);
  }

  const detail = refresher(async (isLatest) => {
    const answer = await request(jobPath(id), { signal }).catch((failure) => failure);
    if (!isLatest()) return;
    [job, error] = answer instanceof Error ? [job, answer] : [answer, null];
    if (error?.status === 404) {
      gone.abort();
      const why = element("p", {}, `There is no job ${id}. It may have been deleted.`);
      root.replaceChildren(backLink(), element("div", { class: "heading" }, heading("No such job")), why);
    }
    render();
    ready();
    return !error;
  }, following);

  followEvents(id, (events) => {
    for (const { kind, data } of events) (kind !== "progress" ? log : data.trials ? trials : curves).add(data);
    render();
  }, following);

  listen((events) => {
    const latest = events.findLast(({ kind, data }) => kind === "job" && data.id === id)?.data;
    // A new state may come with a result, which only the job's own record has.
    if (job && latest && latest.state !== job.state) detail.now();
    else if (job && latest) Object.assign(job, latest);
    if (events.some(({ kind }) => kind === "open" || kind === "changed")) detail.soon();
    render();
  }, following);
}
