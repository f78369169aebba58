// The list of jobs: searching, sorting, and choosing jobs to compare.

import { address, amend, query, rememberList } from "./address.js";
import { request } from "./api.js";
import { element, heading, muted, patch } from "./dom.js";
import { dateTime, duration } from "./format.js";
import { UNITS, badge, jobLink, mainScore, place, progress, title } from "./job_parts.js";
import { listen, refresher } from "./live.js";
import { loadError } from "./messages.js";

const SEARCH = ["name", "owner", "state", "metric", "sort", "cursor"];
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];
const MAX_COMPARED = 8;
const TYPING_MS = 200;

function searchForm(onChange) {
  const labelled = (text, control) => {
    control.id = `search-${control.name}`;
    control.value = query().get(control.name) ?? "";
    return element("div", {}, element("label", { for: control.id }, text), control);
  };
  const text = (name) => element("input", { name, type: "search", maxlength: 200, autocomplete: "off" });
  const choice = (name, options) =>
    element("select", { name }, options.map(([value, label]) => element("option", { value }, label)));
  return element(
    "form",
    {
      role: "search",
      oninput: ({ target }) => onChange({ [target.name]: target.value.trim(), cursor: null }),
      onsubmit: (event) => event.preventDefault(),
    },
    labelled("Name or id", text("name")),
    labelled("Owner", text("owner")),
    labelled("State", choice("state", [["", "Any"], ...STATES.map((state) => [state, state])])),
    labelled("Metric", text("metric")),
    labelled("Sort", choice("sort", [["", "Newest"], ["score", "Best score"]])),
  );
}

const picked = () => query().get("pick")?.split(",") ?? [];

// Why it waits, why it failed, or how far it is.
function status(job) {
  if (job.waiting) return muted(place(job));
  if (job.error) return element("span", { class: "muted reason", title: job.error }, job.error);
  return progress(job, muted(` ${UNITS[job.kind].toLowerCase()}`));
}

function row(job, onPick) {
  const checked = picked().includes(job.id);
  const box = element("input", {
    type: "checkbox",
    "aria-label": `Compare ${title(job)}`,
    checked,
    disabled: !checked && picked().length >= MAX_COMPARED,
    onchange: () => onPick(checked ? picked().filter((id) => id !== job.id) : [...picked(), job.id]),
  });
  const priority = job.priority !== 0 && `priority ${job.priority}`;
  const about = [job.kind, job.owner, priority, title(job) !== job.id && job.id].filter(Boolean).join(" · ");
  const cell = (name, ...content) => element("td", { class: name }, content);
  return element(
    "tr",
    { "data-key": job.id },
    cell("pick", box),
    cell("name", jobLink(job), muted(about, "div")),
    cell("state", badge(job)),
    cell("progress", status(job)),
    cell("score", mainScore(job)),
    cell("when", dateTime(job.submitted_at), job.started_at && muted(duration(job), "div")),
  );
}

function table(jobs, onPick) {
  const columns = { pick: "", name: "Job", state: "State", progress: "Progress", score: "Score", when: "Submitted" };
  const head = Object.entries(columns).map(([name, text]) => element("th", { class: name, scope: "col" }, text));
  const searching = SEARCH.some((name) => name !== "sort" && query().has(name));
  return element(
    "div",
    { class: "card flush" },
    element(
      "table",
      { id: "jobs" },
      element("thead", {}, element("tr", {}, head)),
      element("tbody", {}, jobs.map((job) => row(job, onPick))),
    ),
    !jobs.length && element("p", { id: "empty", class: "muted" }, searching ? "No job matches." : "No jobs yet."),
  );
}

function pageLinks(next) {
  const link = (text, cursor) =>
    element("a", { "data-key": text, href: address({ ...Object.fromEntries(query()), cursor }) }, text);
  const links = [query().has("cursor") ? link("← First page", null) : element("span"), next && link("Next page →", next)];
  return element("nav", { "aria-label": "Pages" }, links);
}

export function showList({ root, user, signal, ready }) {
  const [actions, results] = [element("div", { class: "actions" }), element("div")];
  let [page, error, typing] = [null, null, null];

  function change(fields) {
    amend(fields);
    rememberList();
    render();
  }
  function render() {
    const ids = picked();
    const link = (key, text, fields) => element("a", { "data-key": key, class: `button ${key}`, href: address(fields) }, text);
    patch(
      actions,
      !ids.length && page?.jobs.length > 1 && element("span", { class: "muted hint" }, "Tick jobs to compare them"),
      ids.length > 0 && element("button", { onclick: () => change({ pick: null }) }, "Clear"),
      ids.length > 0 && link("compare", `Compare ${ids.length}`, { compare: ids.join() }),
      user.role !== "read-only" && link("primary", "New job", { new: "train" }),
    );
    const onPick = (chosen) => change({ pick: chosen.join() });
    patch(results, loadError("The jobs", error), page && [table(page.jobs, onPick), pageLinks(page.next)]);
  }

  const jobs = refresher(async (isLatest) => {
    const search = new URLSearchParams([...query()].filter(([name]) => SEARCH.includes(name)));
    const answer = await request(`v1/jobs?${search}`, { signal }).catch((failure) => failure);
    if (!isLatest()) return;
    [page, error] = answer instanceof Error ? [page, answer] : [answer, null];
    render();
    ready();
    return !error || error.status === 422;
  }, signal);

  const form = searchForm((fields) => {
    change(fields);
    clearTimeout(typing);
    typing = setTimeout(jobs.now, TYPING_MS);
  });
  root.append(element("div", { class: "heading pinned" }, heading("Jobs"), actions), form, results);
  rememberList();

  listen((events) => {
    for (const { kind, data } of events) {
      if (kind === "job") Object.assign(page?.jobs.find(({ id }) => id === data.id) ?? {}, data);
      if (kind === "open" || kind === "changed" || (kind === "job" && query().has("sort"))) jobs.soon();
    }
    render();
  }, signal);
}
