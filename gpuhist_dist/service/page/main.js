// Signing in, the state of the service, and the choice of a view.
//
// A view is a function. It is given `root` to fill, the address's `query`, the `user`, a `signal`
// that is aborted when the user leaves, and `ready` to call once it has its content.

import { query, restorePosition, savePosition } from "./address.js";
import { request, setToken, token } from "./api.js";
import { showComparison } from "./compare_view.js";
import { element, heading, muted, patch } from "./dom.js";
import { showForm } from "./form_view.js";
import { showJob } from "./job_view.js";
import { showList } from "./list_view.js";
import { connect, listen, refresher } from "./live.js";
import { dismiss, loadError, report } from "./messages.js";

const VIEWS = { job: showJob, compare: showComparison, new: showForm };
const byId = (id) => document.getElementById(id);
const root = byId("view");
let [view, user] = [new AbortController(), null];

function showSignIn() {
  const input = element("input", {
    id: "token", type: "password", autocomplete: "current-password", required: true, pattern: "\\s*[!-~]+\\s*",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    dismiss("token");
    changeToken(input.value.trim());
  };
  const help = [
    "The service's administrator makes one with ",
    element("code", {}, "gpuhist tokens create"),
    ". This browser keeps it until you sign out.",
  ];
  const label = element("label", { for: "token" }, "Token");
  const button = element("button", { class: "primary" }, "Sign in");
  root.append(element("form", { id: "sign-in", class: "card", onsubmit }, heading("Sign in"), label, input, muted(help, "p"), button));
  input.focus();
}

async function loadUser(isLatest) {
  const answer = await request("v1/user").catch((failure) => failure);
  if (!isLatest()) return;
  if (answer instanceof Error) {
    patch(root, loadError("Your account", answer));
    return false;
  }
  user = answer;
  route();
}

function route() {
  view.abort();
  const { signal } = (view = new AbortController());
  document.title = "gpuhist";
  root.replaceChildren();
  byId("sign-out").hidden = !token();
  patch(byId("user"), user && [user.name, user.role !== "user" && muted(` ${user.role}`)]);
  if (!token()) return showSignIn();
  if (!user) return refresher(loadUser, signal);
  let restored = false;
  const ready = () => {
    if (!restored) restorePosition(root);
    restored = true;
  };
  const show = Object.entries(VIEWS).find(([name]) => query().has(name))?.[1] ?? showList;
  show({ root, query: query(), user, signal, ready });
}

function start() {
  user = null;
  showStatus("", false);
  connect(token());
  route();
}

function changeToken(text) {
  setToken(text);
  start();
}

function showStatus(text, bad) {
  byId("cluster").className = bad ? "bad" : "muted";
  patch(byId("cluster"), text);
}

listen((events) => {
  for (const { kind, data } of token() ? events : []) {
    // A request of the tab's own then tells whether it is the present token that was refused.
    if (kind === "down" && data.refused) request("v1/user").catch(() => {});
    else if (kind === "down") showStatus("The service is not answering; what is shown may be out of date", true);
    else if (kind === "health" && data.storage) showStatus(`The state folder is ${data.storage}`, true);
    else if (kind === "health") showStatus(data.cluster === "ready" ? "Cluster ready" : "Waiting for workers", false);
  }
});
addEventListener("token-refused", () => {
  report("token", "The service does not accept that token. It may have been revoked.");
  changeToken(null);
});
addEventListener("storage", ({ key }) => (key ?? "gpuhist-token") === "gpuhist-token" && start());
addEventListener("pageshow", ({ persisted }) => persisted && start());
addEventListener("hashchange", () => {
  savePosition();
  route();
});
byId("sign-out").onclick = () => changeToken(null);
start();
