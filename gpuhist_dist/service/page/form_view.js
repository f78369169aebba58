// The form for a new job, empty or copied from another.

import { address } from "./address.js";
import { jobPath, request } from "./api.js";
import { element, heading, patch } from "./dom.js";
import { makeField } from "./form_fields.js";
import { backLink } from "./job_parts.js";
import { refresher } from "./live.js";
import { dismiss, loadError, report } from "./messages.js";

// Shown first, in this order. The others are folded away, unless a copied job has one.
const COMMON = [
  "name", "model", "data", "label", "id", "ignore", "valid_fraction", "rounds", "early_stopping_rounds",
  "base_model", "trials", "time_budget", "metric", "params", "space", "priority", "workers", "out",
];

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// What has been typed and not yet submitted. It outlasts a change of kind, and a look at another view.
// `source` is the rest of the form's address. The same job keeps its `key`, so that sending it again
// after a lost answer makes no second one.
const newDraft = (source) => ({ source, texts: new Map(), key: newKey() });
let draft = newDraft(null);

function makeForm(kind, schema, initial, signal) {
  const own = draft;
  const names = Object.keys(schema.properties).filter((name) => !["kind", "version"].includes(name));
  const fields = new Map(
    names.map((name) => [name, makeField(name, schema.properties[name], initial[name], schema.required.includes(name))]),
  );
  const grid = (chosen) => element("div", { class: "fields" }, chosen.map((name) => fields.get(name)?.node));
  const others = names.filter((name) => !COMMON.includes(name));
  for (const [name, text] of draft.texts) if (fields.has(name)) fields.get(name).control.value = text;
  const open = others.some((name) => name in initial || draft.texts.has(name));
  const more = element("details", { open }, element("summary", {}, "More fields"), grid(others));

  function showError(error) {
    const field = fields.get(error.field?.split(".")[0]);
    if (!field) {
      const outcome = error.status ? "was not" : "may not have been";
      return report("submit", `The job ${outcome} submitted: ${error.message}.`);
    }
    field.setError(error.message.replace(`${error.field}: `, ""));
    more.open ||= more.contains(field.node);
    field.control.focus();
  }
  async function onsubmit(event) {
    event.preventDefault();
    for (const field of fields.values()) field.setError("");
    const sent = own.key;
    try {
      const job = { kind, ...Object.fromEntries([...fields].map(([name, field]) => [name, field.value()])) };
      const headers = { "Content-Type": "application/json", "Idempotency-Key": `${kind}-${sent}` };
      const { id } = await request("v1/jobs", { method: "POST", headers, body: JSON.stringify(job) });
      dismiss("submit");
      if (draft.key === sent) draft = newDraft(null);
      if (!signal.aborted) location.hash = address({ job: id });
    } catch (error) {
      showError(error);
    }
  }
  function oninput({ target }) {
    own.texts.set(target.name, target.value);
    own.key = newKey();
  }
  function reset() {
    Object.assign(own, newDraft(own.source));
    for (const field of fields.values()) field.reset();
  }
  const buttons = element(
    "div",
    { class: "buttons" },
    element("button", { class: "primary" }, "Submit"),
    element("button", { type: "button", onclick: reset }, "Reset"),
  );
  return element("form", { class: "card stack", onsubmit, oninput }, grid(COMMON), more, buttons);
}

// The schema of each kind of job, from the description of the route that takes them.
function jobSchemas({ paths, components }) {
  const { anyOf } = paths["/v1/jobs"].post.requestBody.content["application/json"].schema;
  const schemas = anyOf.map(({ $ref }) => components.schemas[$ref.split("/").at(-1)]);
  return new Map(schemas.map((schema) => [schema.properties.kind.default, schema]));
}

export function showForm({ root, query, signal, ready }) {
  const [kinds, problem] = [element("nav", { class: "actions", "aria-label": "Kind of job" }), element("div")];
  root.append(backLink(), element("div", { class: "heading" }, heading("New job"), kinds), problem);

  refresher(async (isLatest) => {
    const paths = ["openapi.json", query.has("copy") && jobPath(query.get("copy"))].filter(Boolean);
    const answer = await Promise.all(paths.map((path) => request(path, { signal }))).catch((failure) => failure);
    if (!isLatest()) return;
    patch(problem, answer instanceof Error && loadError("The form", answer));
    if (answer instanceof Error) return answer.status === 404;

    const [description, copied] = answer;
    const schemas = jobSchemas(description);
    const kind = schemas.has(query.get("new")) ? query.get("new") : "train";
    for (const other of schemas.keys()) {
      const href = address({ ...Object.fromEntries(query), new: other });
      kinds.append(element("a", { class: "button", href, "aria-current": other === kind && "page" }, other));
    }
    const models = [...query].filter(([name]) => ["model", "base_model"].includes(name));
    const initial = { ...copied?.job, ...Object.fromEntries(models) };
    const source = address({ ...Object.fromEntries(query), new: null });
    if (draft.source !== source) draft = newDraft(source);
    root.append(makeForm(kind, schemas.get(kind), initial, signal));
    ready();
  }, signal);
}
