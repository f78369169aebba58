// Numbers and times as text.

export const count = (number) => number.toLocaleString("en");

const isPlain = (value) => value === 0 || (Math.abs(value) >= 1e-4 && Math.abs(value) < 1e7);

export function score(value) {
  if (value == null) return "–";
  const rounded = Number(value.toPrecision(5));
  return isPlain(rounded) ? String(rounded) : rounded.toExponential();
}

// Evenly spaced numbers, all in one notation, and with enough digits to tell them apart.
export function axisLabels(levels) {
  const step = levels[1] - levels[0];
  const largest = Math.max(...levels.map(Math.abs));
  const place = (value) => Math.floor(Math.log10(Math.abs(value)) + 1e-3);
  return levels.map((level) => {
    if (Math.abs(level) < step / 2) return "0";
    if (isPlain(largest)) return level.toFixed(Math.max(0, -place(step)));
    return level.toExponential(Math.max(0, place(level) - place(step)));
  });
}

export function duration({ started_at, finished_at }) {
  if (!started_at) return "–";
  const end = finished_at ? new Date(finished_at) : new Date();
  const seconds = Math.max(0, Math.round((end - new Date(started_at)) / 1000));
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

const DATE_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
export const dateTime = (stamp) => DATE_TIME.format(new Date(stamp));

// A field's or a parameter's value.
export const valueText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
