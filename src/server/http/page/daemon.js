// Requests to the daemon, and the token. They are made one at a time, so a page has one connection.

const TIMEOUT_MILLISECONDS = 15000;
const TOKEN_KEY = "recurd-token";

/** The browser says that only of https and of this machine's own addresses. */
export const maySendToken = window.isSecureContext;
export const hasToken = () => maySendToken && sessionStorage.getItem(TOKEN_KEY) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

/** The daemon has answered, with a status other than 200. */
export class Refusal extends Error {
  constructor(status, text) {
    super(text.trim());
    this.status = status;
  }
}

/** The daemon has not answered. */
export class Outage extends Error {}

async function get(path, headers = {}) {
  const fail = (cause) => Promise.reject(new Outage("No answer", { cause }));
  const signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS);
  const response = await fetch(path, { headers, signal, redirect: "error" }).catch(fail);
  const text = await response.text().catch(fail);
  if (!response.ok) throw new Refusal(response.status, text);
  return text;
}

/** A parameter such as a seed may have more digits than a Number. */
const keepDigits = (key, value, context) =>
  key === "whole" && context ? BigInt(context.source) : value;

/** The first response of an RPC. */
export async function call(method, fields = {}) {
  const headers = hasToken()
    ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` }
    : {};
  return JSON.parse(await get(`api/${method}?${new URLSearchParams(fields)}`, headers), keepDigits);
}

/** The items of a list, from all its pages. */
export async function callForAll(method, list, fields) {
  const items = [];
  let page = 0;
  do {
    const response = await call(method, { ...fields, page });
    items.push(...response[list]);
    page = response.next_page;
  } while (page);
  return items;
}

/** The series of /metrics. */
export class Metrics {
  #series = [];

  static async read() {
    const metrics = new Metrics();
    const lines = (await get("metrics")).matchAll(/^recurd_(\w+)(?:\{(.*)\})? (\S+)$/gm);
    for (const [, name, text = "", value] of lines) {
      const pairs = [...text.matchAll(/(\w+)="([^"]*)"/g)].map((match) => match.slice(1));
      metrics.#series.push({ name, labels: Object.fromEntries(pairs), value: Number(value) });
    }
    metrics.seconds = performance.now() / 1000;
    return metrics;
  }

  all(name, labels = {}) {
    const matches = (each) => Object.keys(labels).every((key) => each.labels[key] === labels[key]);
    return this.#series.filter((each) => each.name === name && matches(each));
  }

  /** NaN if there is no such series. */
  sum(name, labels) {
    const found = this.all(name, labels);
    return found.length ? found.reduce((total, each) => total + each.value, 0) : Number.NaN;
  }

  /** Its growth in each second since `earlier`. NaN without that, or if the daemon has restarted. */
  rate(earlier, name, labels) {
    if (earlier?.sum("start_time_seconds") !== this.sum("start_time_seconds")) return Number.NaN;
    return (this.sum(name, labels) - earlier.sum(name, labels)) / (this.seconds - earlier.seconds);
  }
}
