// Messages about what has failed. One stays, also in other views, until the user dismisses it.

import { element, patch } from "./dom.js";

const messages = new Map(); // by subject, so that a repeated failure shows once

function render() {
  const lines = [...messages].map(([subject, { text, again }]) =>
    element(
      "p",
      { class: "alert", "data-key": subject },
      element("span", {}, text),
      again && element("button", { onclick: again }, "Try again"),
      element("button", { onclick: () => dismiss(subject) }, "Dismiss"),
    ),
  );
  patch(document.getElementById("messages"), lines);
}

export function report(subject, text, again = null) {
  messages.set(subject, { text, again });
  render();
}

export function dismiss(subject) {
  if (messages.delete(subject)) render();
}

// For a view whose own data cannot be had. It tries again by itself, and this then goes.
export const loadError = (what, error) =>
  error && element("p", { class: "alert", role: "alert" }, `${what} cannot be loaded: ${error.message}.`);
