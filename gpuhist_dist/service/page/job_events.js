// One job's events, each once and in order: the stored ones, and then those of the live connection.

import { jobPath, request } from "./api.js";
import { listen, refresher } from "./live.js";
import { batchesOfEvents } from "./sse.js";

export function followEvents(id, onEvents, signal) {
  let last = 0;
  let early = []; // live events that must wait for the stored ones; null once those are all here

  function pass(events) {
    const fresh = events.filter(({ number }) => number > last);
    last = fresh.at(-1)?.number ?? last;
    if (fresh.length) onEvents(fresh);
  }
  const read = async (response) => {
    for await (const events of batchesOfEvents(response)) pass(events);
  };
  const stored = refresher(async (isLatest) => {
    early ??= [];
    try {
      await request(`${jobPath(id)}/events?follow=false`, { headers: { "Last-Event-ID": last }, read, signal });
    } catch (error) {
      return error.status === 404;
    }
    if (isLatest()) {
      pass(early);
      early = null;
    }
  }, signal);

  listen((events) => {
    if (events.some(({ kind }) => kind === "open")) stored.now();
    const own = events.filter(({ data }) => data.job === id);
    if (early) early.push(...own);
    else pass(own);
  }, signal);
}
