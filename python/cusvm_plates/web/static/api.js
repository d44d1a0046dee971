// The API client. It retries a request while the server is unreachable, busy or waiting for a token.
import { state, updateState, waitUntil } from "./state.js";

const RETRY_DELAY_MS = 1000;
const SLOW_REQUEST_MS = 5000; // after this time, the page reports a slow server
const TIMEOUT_MS = { GET: 10_000, POST: 150_000 }; // the server's upload timeout is 120 seconds
// After this many connection failures while the health check succeeds, the request itself is the cause.
const MAX_CONNECTION_FAILURES = 5;
const UNREACHABLE_STATUSES = [0, 502, 504]; // no response, or a proxy's gateway error
const ERROR_KEYS = { 400: "notImage", 403: "forbidden", 408: "uploadTimeout", 413: "tooLarge", 415: "notImage", 422: "notImage" };

// Its `message` is a key of MESSAGES in i18n.js.
export class RequestError extends Error {}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function sendRequest(path, body) {
  const method = body ? "POST" : "GET";
  // A valid token is printable ASCII, and fetch() rejects some other characters in a header.
  const headers = state.token === null ? {} : { Authorization: `Bearer ${state.token.replace(/[^!-~]/g, "")}` };
  let isSlow = false;
  const timer = setTimeout(() => {
    isSlow = true;
    updateState(state, { slowRequestCount: state.slowRequestCount + 1 });
  }, SLOW_REQUEST_MS);
  try {
    const response = await fetch(`api/${path}`, { method, body, headers, signal: AbortSignal.timeout(TIMEOUT_MS[method]) });
    return { status: response.status, content: await response.blob() };
  } catch {
    return { status: 0 };
  } finally {
    clearTimeout(timer);
    if (isSlow) updateState(state, { slowRequestCount: state.slowRequestCount - 1 });
  }
}

// Returns the response body, or throws a RequestError if a retry cannot succeed.
export async function fetchBlob(path, body) {
  for (let failureCount = 0; ; ) {
    await waitUntil(() => state.authStatus === "ready");
    const { token } = state;
    const { status, content } = await sendRequest(path, body);
    if (UNREACHABLE_STATUSES.includes(status)) {
      updateState(state, { serverError: "unreachable" });
      const isReachable = !UNREACHABLE_STATUSES.includes((await sendRequest("health")).status);
      failureCount = isReachable ? failureCount + 1 : 0;
      if (failureCount < MAX_CONNECTION_FAILURES) {
        await sleep(RETRY_DELAY_MS);
        continue;
      }
    }
    updateState(state, { serverError: status === 503 ? "busy" : null });
    if (status === 200) return content;
    if (status === 503) await sleep(RETRY_DELAY_MS);
    else if (status !== 401) throw new RequestError(ERROR_KEYS[status] ?? "failed");
    else if (token === state.token && state.authStatus === "ready") updateState(state, { authStatus: "prompting" });
  }
}

export const fetchJson = async (path, body) => JSON.parse(await (await fetchBlob(path, body)).text());
