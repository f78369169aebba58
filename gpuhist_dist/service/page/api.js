// Requests to the service, and the token that all of this browser's tabs share.

const TIMEOUT_MS = 15_000;

export const token = () => localStorage.getItem("gpuhist-token");

export function setToken(text) {
  if (text) localStorage.setItem("gpuhist-token", text);
  else localStorage.removeItem("gpuhist-token");
}

// `status` is null if there was no answer, and then the request may still have been carried out.
export class ApiError extends Error {
  constructor(message, status = null, field = null) {
    super(message);
    Object.assign(this, { status, field });
  }
}

export const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

// Gives what `read` makes of the response. Only the start of the response has a deadline.
export async function request(path, { read = readJson, headers, signal, ...options } = {}) {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), TIMEOUT_MS);
  const sent = token();
  try {
    const response = await fetch(path, {
      ...options,
      headers: { Authorization: `Bearer ${sent}`, ...headers },
      signal: AbortSignal.any([late.signal, signal].filter(Boolean)),
      cache: "no-store",
    });
    clearTimeout(timer);
    if (response.ok) return await read(response);
    if (response.status === 401 && sent === token()) dispatchEvent(new Event("token-refused"));
    const { detail, field } = await response.json();
    throw new ApiError(detail, response.status, field);
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError("the service is not answering");
  } finally {
    clearTimeout(timer);
  }
}

// An integer that JavaScript would round, such as a seed, is kept as its digits.
const exact = (key, value, context) =>
  /^-?\d+$/.test(context?.source) && !Number.isSafeInteger(value) ? context.source : value;

const readJson = async (response) => (response.status === 204 ? null : JSON.parse(await response.text(), exact));
