// How a job is shown, in every view.

import { address, lastList } from "./address.js";
import { element, muted } from "./dom.js";
import { count, score } from "./format.js";

export const isFinished = ({ state }) => ["succeeded", "failed", "cancelled"].includes(state);

// A name that shows as nothing would leave nothing to click.
export const title = ({ name, id }) => (/[^\s\p{C}\p{DI}]/u.test(name ?? "") ? name : id);

export const jobLink = (job, text = title(job)) => element("a", { href: address({ job: job.id }) }, text);

export const UNITS = { train: "Rounds", tune: "Trials", predict: "Rows" };

export const backLink = () => element("a", { href: lastList() }, "← All jobs");

// The round of the job's own curves at which its model ends.
export const lastKeptRound = ({ kind, model_rounds, base_rounds }) =>
  kind === "train" && model_rounds !== null ? model_rounds - base_rounds : null;

export function badge({ state, cancel_requested }) {
  const stopping = state === "running" && cancel_requested;
  return element("span", { class: `badge ${state}` }, stopping ? "stopping" : state);
}

export const bar = (share) => element("progress", { value: share, "aria-hidden": "true" });

export const place = ({ waiting }) => waiting && `Place ${count(waiting.place)}: ${waiting.text}`;

export function progress(job, unit = null) {
  const { done, total } = job.progress;
  if (total == null) return "–";
  if ((lastKeptRound(job) ?? done) < done) {
    return [count(job.model_rounds), unit, muted(`best of ${count(job.base_rounds + done)}`, "div")];
  }
  return [`${count(done)} / ${count(total)}`, unit, job.state === "running" && bar(done / (total || 1))];
}

export function mainScore(job) {
  if (job.score) return [score(job.score.value), muted(`${job.score.data} ${job.score.metric}`, "div")];
  const noModel = job.kind !== "predict" && isFinished(job) && job.model_rounds === null;
  return ["–", noModel && muted("no model", "div")];
}
