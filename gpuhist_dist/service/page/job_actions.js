// A job's buttons. An action that fails, or is not confirmed, leaves a lasting message.

import { address, lastList } from "./address.js";
import { jobPath, request } from "./api.js";
import { element } from "./dom.js";
import { isFinished, title } from "./job_parts.js";
import { dismiss, report } from "./messages.js";

async function attempt(job, participle, work) {
  const subject = `${participle} ${job.id}`;
  try {
    await work();
    dismiss(subject);
  } catch (error) {
    const certain = error.status || participle === "downloaded";
    const outcome = `${certain ? "was not" : "may not have been"} ${participle}`;
    const again = (error.status ?? 503) >= 429 && (() => attempt(job, participle, work));
    report(subject, `Job ${title(job)} ${outcome}: ${error.message}.`, again);
  }
}

async function saveAsFile(response) {
  const header = response.headers.get("Content-Disposition");
  const [, encoded] = /filename\*=utf-8''(.*)/.exec(header) ?? /filename="(.*)"/.exec(header);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: decodeURIComponent(encoded) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// `refresh` is called when an action has changed the job.
export function jobActions(job, user, refresh) {
  const path = jobPath(job.id);
  const result = job.kind === "predict" ? "predictions" : "model";
  const mayAdd = user.role !== "read-only";
  const mayChange = user.role === "administrator" || (mayAdd && user.name === job.owner);
  const mayRetry = mayChange && ["failed", "cancelled"].includes(job.state);
  const hasModel = result === "model" && (job.model_rounds !== null || !isFinished(job)); // or will have
  const model = `job://${job.id}`;

  const post = (action) => () => request(`${path}/${action}`, { method: "POST" }).then(refresh);
  const download = () => request(`${path}/${result}`, { read: saveAsFile });
  const remove = async () => {
    await request(path, { method: "DELETE" });
    if (location.hash.includes(job.id)) location.hash = lastList();
  };
  const button = (label, participle, work, { question, ...attributes } = {}) => {
    const onclick = () => void ((!question || confirm(question)) && attempt(job, participle, work));
    return element("button", { "data-key": label, onclick, ...attributes }, label);
  };
  const link = (label, fields) =>
    element("a", { "data-key": label, class: "button", href: address(fields) }, label);

  return [
    mayAdd && link("Copy", { new: job.kind, copy: job.id }),
    mayAdd && hasModel && link("Predict", { new: "predict", model }),
    mayAdd && hasModel && link("Train further", { new: "train", copy: job.id, base_model: model }),
    mayChange && !isFinished(job) &&
      button("Cancel job", "cancelled", post("cancel"), { question: "Cancel this job?" }),
    mayRetry && button("Retry", "retried", post("retry")),
    mayRetry && result === "model" && job.progress.done > 0 &&
      button("Start again", "retried", post("retry?from_start=true"), {
        question: "Discard this job's checkpoint, and retry it from its start?",
      }),
    mayChange && isFinished(job) &&
      button("Delete", "deleted", remove, { question: "Delete this job and its result?" }),
    job.result?.file && button(`Download ${result}`, "downloaded", download, { class: "primary" }),
  ];
}
