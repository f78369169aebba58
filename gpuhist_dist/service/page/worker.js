// The one live connection of all this browser's tabs. A browser opens only six to a server, so
// with one for each tab the seventh request would wait for ever.
//
// A tab sends its token, or "leave". It is sent lists of the stream's events, and of two more kinds:
// "open", after which it has missed nothing, and "down".

import { batchesOfEvents } from "./sse.js";

const MAX_SILENT_MS = 6000; // the service sends its health every two seconds
const RETRY_MS = 1000;

const tabs = new Set();
let [token, status, connection] = [null, [], new AbortController()];

function send(events) {
  for (const tab of tabs) tab.postMessage(events);
}

async function follow(ended) {
  while (!ended.aborted) {
    const silence = new AbortController();
    let [watchdog, open] = [setTimeout(() => silence.abort(), MAX_SILENT_MS), false];
    const down = { kind: "down", data: { refused: false } };
    try {
      const response = await fetch("../v1/events", {
        headers: { Authorization: `Bearer ${token}` },
        signal: AbortSignal.any([ended, silence.signal]),
        cache: "no-store",
      });
      down.data.refused = response.status === 401;
      for await (const events of response.ok ? batchesOfEvents(response) : []) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silence.abort(), MAX_SILENT_MS);
        const health = events.findLast(({ kind }) => kind === "health");
        if (health) status = [{ kind: "open", data: {} }, health];
        if (events.length) send(open ? events : [{ kind: "open", data: {} }, ...events]);
        open ||= events.length > 0;
      }
    } catch {
      // Whatever the cause, the tabs are told below.
    }
    clearTimeout(watchdog);
    if (!ended.aborted) send((status = [down]));
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function attach(tab) {
  tab.onmessage = ({ data }) => {
    if (data === "leave") return tabs.delete(tab);
    tabs.add(tab);
    if (data.token === token) return tab.postMessage(status);
    connection.abort();
    [token, status, connection] = [data.token, [], new AbortController()];
    if (token) follow(connection.signal);
  };
}

if ("onconnect" in self) self.onconnect = ({ ports }) => attach(ports[0]);
else attach(self);
