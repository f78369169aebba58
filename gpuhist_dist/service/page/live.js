// A tab's end of the live connection, which worker.js keeps.

const MIN_REFRESH_MS = 2000;
const MAX_DELAY_MS = 1500;

// Some phones' browsers have no shared workers, but also run only one tab at a time.
const worker = new (window.SharedWorker ?? Worker)("page/worker.js", { type: "module" });
const port = worker.port ?? worker;
const listeners = new Set();

port.onmessage = ({ data: events }) => {
  for (const listener of [...listeners]) if (listeners.has(listener)) listener(events);
};
addEventListener("pagehide", () => port.postMessage("leave"));

export const connect = (token) => port.postMessage({ token });

// `listener` is given lists of events, until the signal is aborted.
export function listen(listener, signal) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
}

// Runs `load` at once, and then when asked to. `soon` spaces its runs out, and waits while the tab
// is hidden, so that many open pages cost the service little. A load that returns false is repeated.
// It is given a function that tells whether it is still the latest.
export function refresher(load, signal) {
  let [runs, running, wanted, timer] = [0, 0, false, null];
  const pause = () => {
    clearTimeout(timer);
    timer = null;
    if (wanted && !running && !document.hidden) now();
  };
  async function now() {
    if (signal.aborted) return;
    const run = ++runs;
    [wanted, running] = [false, running + 1];
    try {
      if ((await load(() => run === runs && !signal.aborted)) === false) wanted = true;
    } finally {
      running -= 1;
      clearTimeout(timer);
      timer = setTimeout(pause, MIN_REFRESH_MS * (1 + Math.random() / 2));
    }
  }
  function soon() {
    wanted = true;
    // All pages hear of a change at the same moment, and must not all ask at once.
    timer ??= setTimeout(pause, MAX_DELAY_MS * Math.random());
  }
  document.addEventListener("visibilitychange", pause, { signal });
  now();
  return { now, soon };
}
