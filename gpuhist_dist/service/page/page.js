
const FINISHED = ["succeeded", "failed", "cancelled"];
const REFRESH_MS = 1000;
const $ = (id) => document.getElementById(id);
const muted = (text, tag = "span") => element(tag, { class: "muted" }, text);

// Aborted when the user goes to another view, which ends this one's requests and polling.
let view = new AbortController();

class ApiError extends Error {}

async function api(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}`, ...options.headers };
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) {
    signOut();
    showError("The service does not accept that token.");
  }
  if (!response.ok) throw new ApiError((await response.json()).detail);
  return response;
}

function showError(text, node = $("alert")) {
  node.hidden = !text;
  node.textContent = text ?? "";
}

// Calls `step` until it returns true. Errors are shown and retried, as during a restart.
async function poll(step, signal) {
  let failing = false;
  while (!signal.aborted) {
    try {
      const done = await step();
      if (failing) showError(null);
      failing = false;
      if (done) return;
    } catch (error) {
      if (signal.aborted) return;
      failing = true;
      showError(error instanceof ApiError ? error.message : "The service is not answering. Trying again…");
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

// Leaves alone what has not changed, so that a refresh keeps the focus and the selection.
function updateChildren(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    child = typeof child === "string" ? new Text(child) : child;
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function bar(share) {
  const filled = element("div", {});
  filled.style.width = `${100 * share}%`;
  return element("div", { class: "bar" }, filled);
}

function badge({ state, cancel_requested }) {
  const stopping = state === "running" && cancel_requested;
  return element("span", { class: `badge ${state}` }, stopping ? "stopping" : state);
}

function progress({ state, model_rounds, progress: { done, total } }) {
  if (total == null) return ["–"];
  if (model_rounds != null && model_rounds < done) {
    return [count(model_rounds), muted(`best of ${count(done)}`, "div")];
  }
  const text = `${count(done)} / ${count(total)}`;
  return state === "running" ? [text, bar(done / (total || 1))] : [text];
}

function duration({ started_at, finished_at }) {
  if (!started_at) return "–";
  const end = finished_at ? new Date(finished_at) : new Date();
  const seconds = Math.max(0, Math.round((end - new Date(started_at)) / 1000));
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

const dateTime = (stamp) =>
  new Date(stamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

// The last metric of the last data set, which is also the one that early stopping follows.
function mainScore({ kind, state, metrics, model_rounds }) {
  const noModel = kind === "train" && FINISHED.includes(state) && model_rounds === null;
  if (noModel) return ["–", muted("no model", "div")];
  const name = Object.keys(metrics).at(-1);
  const [metric, value] = Object.entries(metrics[name] ?? {}).at(-1) ?? [];
  return metric ? [score(value), muted(`${name} ${metric}`, "div")] : ["–"];
}

function row(job) {
  const link = element("a", { href: `#job=${job.id}`, title: job.name ?? "" }, job.name || job.id);
  return element(
    "tr",
    {},
    element("td", {}, link, muted(job.name ? `${job.kind} · ${job.id}` : job.kind, "div")),
    element("td", {}, badge(job)),
    element("td", {}, ...progress(job)),
    element("td", { class: "wide" }, ...mainScore(job)),
    element("td", { class: "wide" }, dateTime(job.submitted_at)),
    element("td", { class: "wide" }, duration(job)),
  );
}

function showList(query, signal) {
  $("state").value = query.get("state") ?? "";
  const filter = $("state").value ? `state=${$("state").value}` : "";
  poll(async () => {
    const page = await (await api(`v1/jobs?${query}`, { signal })).json();
    updateChildren($("rows"), page.jobs.map(row));
    $("empty").hidden = page.jobs.length > 0;
    Object.assign($("newest"), { hidden: !query.has("cursor"), href: `#${filter}` });
    Object.assign($("older"), { hidden: !page.next, href: `#cursor=${page.next}&${filter}` });
    $("list").hidden = false;
  }, signal);
}

function importances({ result, state }) {
  const all = result?.importances ?? [];
  if (!all.length) {
    const waiting = FINISHED.includes(state) ? "There is no model." : "Shown once the model is trained.";
    return [muted(result ? "The model has no splits." : waiting)];
  }
  return all.map(({ feature, share }) =>
    element(
      "div",
      { class: "share", title: feature },
      element("span", {}, feature),
      muted(`${(100 * share).toFixed(1)}%`),
      bar(share / all[0].share),
    ),
  );
}

function showDetails(job) {
  const finished = FINISHED.includes(job.state);
  const training = job.kind === "train";
  document.title = `${job.name || job.id} · gpuhist`;
  const contents = {
    name: [job.name || job.id],
    badge: [badge(job)],
    unit: [training ? "Rounds" : "Rows"],
    progress: progress(job),
    score: mainScore(job),
    workers: [String(job.workers ?? "–")],
    restarts: [String(job.restarts)],
    time: [duration(job)],
    submitted: [dateTime(job.submitted_at)],
    id: [job.id],
    importances: importances(job),
    definition: [JSON.stringify(job.job, null, 2)],
    download: [training ? "Download model" : "Download predictions"],
  };
  for (const [id, children] of Object.entries(contents)) updateChildren($(id), children);
  showError(job.error, $("error"));
  Object.assign($("cancel"), { hidden: finished, disabled: job.cancel_requested });
  $("delete").hidden = !finished;
  $("download").hidden = !job.result?.file;
  $("learning").hidden = $("scored").hidden = !training;
  $("job").hidden = false;
}

// EventSource cannot send a token, so the stream is read here.
async function* batchesOfEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    yield blocks
      .map((block) => /^id: (.*)\nevent: (.*)\ndata: (.*)$/.exec(block))
      .filter(Boolean)
      .map(([, id, kind, data]) => ({ id, kind, ...JSON.parse(data) }));
  }
}

function addScores(curves, { first, history }) {
  for (const [name, metrics] of Object.entries(history)) {
    for (const [metric, scores] of Object.entries(metrics)) {
      if (!curves.has(metric)) curves.set(metric, {});
      const curve = (curves.get(metric)[name] ??= []);
      curve.length = first;
      for (const value of scores) curve.push(value);
    }
  }
}

function logLine({ time, level, text, state }) {
  const clock = element("time", { datetime: time }, new Date(time).toLocaleTimeString());
  const words = state ? element("b", {}, state) : element("span", { class: level }, text);
  return element("li", {}, clock, words);
}

async function download(path) {
  const response = await api(path);
  const [, name] = /filename="(.*)"/.exec(response.headers.get("Content-Disposition"));
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function showJob(id, signal) {
  const path = `v1/jobs/${encodeURIComponent(id)}`;
  const curves = new Map(); // by metric, then data set
  const marks = { bestRound: null, modelRounds: null };
  let [job, last, ended] = [null, "0", false];
  const refresh = async () => {
    showDetails((job = await (await api(path, { signal })).json()));
    return FINISHED.includes(job.state);
  };
  const draw = () => {
    const width = $("curves").clientWidth;
    if (!width) return;
    const figures = [...curves].map(([metric, sets]) =>
      chart(metric, Object.entries(sets), width, marks),
    );
    updateChildren($("curves"), figures.length ? figures : [muted("No round has been scored.")]);
  };
  const reportingErrors = (work) => () => work().catch((error) => showError(error.message));
  $("download").onclick = reportingErrors(() =>
    download(`${path}/${job.kind === "train" ? "model" : "predictions"}`),
  );
  $("cancel").onclick = reportingErrors(async () => {
    if (confirm("Cancel this job?")) await api(`${path}/cancel`, { method: "POST" }).then(refresh);
  });
  $("delete").onclick = reportingErrors(async () => {
    if (!confirm("Delete this job and its result?")) return;
    await api(path, { method: "DELETE" });
    location.hash = "";
  });
  addEventListener("resize", draw, { signal });
  $("log").replaceChildren();
  $("curves").replaceChildren();

  await poll(() => refresh().then(() => true), signal);
  poll(refresh, signal);
  poll(async () => {
    const response = await api(`${path}/events`, { signal, headers: { "Last-Event-ID": last } });
    for await (const events of batchesOfEvents(response)) {
      for (const event of events) {
        last = event.id;
        ended = FINISHED.includes(event.state);
        if (event.kind === "progress") {
          addScores(curves, event);
          marks.bestRound = event.best_round;
        } else $("log").append(logLine(event));
        if (event.model_rounds) {
          marks.modelRounds = event.model_rounds;
          if (job.job.early_stopping_rounds) marks.bestRound = event.model_rounds;
        }
      }
      draw();
    }
    return ended;
  }, signal);
}

function route() {
  view.abort();
  const { signal } = (view = new AbortController());
  const query = new URLSearchParams(location.hash.slice(1));
  const signedIn = Boolean(sessionStorage.token);
  document.title = "gpuhist";
  showError(null);
  $("list").hidden = $("job").hidden = true;
  $("sign-in").hidden = signedIn;
  $("sign-out").hidden = $("cluster").hidden = !signedIn;
  if (!signedIn) return $("token").focus();
  poll(async () => {
    const { cluster, storage } = await (await fetch("healthz", { signal })).json();
    const workers = cluster === "ready" ? "Cluster ready" : "Waiting for workers";
    updateChildren($("cluster"), [storage ? `The state folder is ${storage}` : workers]);
  }, signal);
  if (query.has("job")) showJob(query.get("job"), signal);
  else showList(query, signal);
}

function signOut() {
  sessionStorage.removeItem("token");
  route();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
  $("token").value = "";
  route();
};
$("sign-out").onclick = signOut;
$("state").onchange = ({ target }) => (location.hash = target.value && `state=${target.value}`);
addEventListener("hashchange", route);
route();
