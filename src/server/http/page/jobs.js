// The queue, and the table of all jobs, from which some are chosen for comparison.

import { chosen, drawComparison, MAX_CHOSEN, readChosenHistories, toggle } from "./comparison.js";
import { callForAll } from "./daemon.js";
import { byId, make, named, quiet, show, table, withAttributes } from "./dom.js";
import { date, duration, plain, score, whole } from "./format.js";
import { defaultScore, keyOf, paramsOf, scoreNames, scoreOf, stateOf } from "./scores.js";

const ROWS = 25;
const MAX_QUEUE_ROWS = 100;
const MAX_SHOWN_PARAMS = 6;
// Jobs that have ended are read again when another ends. A deletion shows after this long.
const REREAD_SECONDS = 30;

let known = new Map();
let unfinishedKeys = [];
let lastRead = { seconds: -Infinity };
const view = { first: 0, order: "Submitted", sign: -1 };

const stateText = (job) =>
  withAttributes(make(`span.${stateOf(job)}`, stateOf(job)), { title: plain(job.reason) });
const paramTexts = (job) => [...paramsOf(job)].map(([name, value]) => `${name}=${value}`);

function drawQueue(unfinished) {
  const place = (job) => job.queue_place || Number.MAX_SAFE_INTEGER;
  const waiting = unfinished.filter((job) => stateOf(job) !== "running");
  waiting.sort((a, b) => place(a) - place(b));
  const columns = [
    { title: "Place", cell: (job) => (job.queue_place ? whole(job.queue_place) : stateText(job)) },
    {
      title: "Job",
      kind: "text",
      cell: (job) => [named(job.name), make("div.quiet", named(job.owner))],
    },
    {
      title: "Why it waits",
      kind: "long",
      cell: (job) => named(job.reason || "Its user has paused it."),
    },
  ];
  const more = waiting.length - MAX_QUEUE_ROWS;
  show(
    byId("queue"),
    waiting.length ? table(columns, waiting.slice(0, MAX_QUEUE_ROWS)) : quiet("No job is waiting."),
    more > 0 && make("p.quiet", `${whole(more)} more ${more === 1 ? "is" : "are"} waiting.`),
  );
}

function checkbox(job) {
  const key = keyOf(job);
  const label = `Compare ${plain(job.name)}`;
  const box = withAttributes(make("input"), { type: "checkbox", value: key, "aria-label": label });
  box.checked = chosen.has(key);
  box.disabled = !box.checked && chosen.size === MAX_CHOSEN;
  return box;
}

function labels(job) {
  const params = paramTexts(job);
  const more = params.length - MAX_SHOWN_PARAMS;
  return [
    ...(job.labels?.tags ?? []).flatMap((tag) => [make("span.tag", named(tag)), " "]),
    ...params.slice(0, MAX_SHOWN_PARAMS).flatMap((text) => [named(text), " "]),
    more > 0 && quiet(`and ${more} more`),
  ];
}

function nameCell(job) {
  const note = job.warning || (["failed", "cancelled"].includes(stateOf(job)) && job.reason);
  return [named(job.name), Boolean(note) && make("div.quiet", named(note))];
}

/** One with a `rank` can be sorted by, under its `name` or else its title. */
function columnsFor(scoreName) {
  const best = (job) => scoreOf(job, scoreName).best;
  const epochs = (job) => [whole(job.epoch), quiet(` of ${whole(job.epochs)}`)];
  const seconds = (job) => job.device_seconds;
  return [
    { title: "", cell: checkbox },
    { title: "Name", kind: "text", cell: nameCell, rank: (job) => job.name },
    { title: "User", cell: (job) => named(job.owner), rank: (job) => job.owner },
    { title: "State", cell: stateText, rank: stateOf },
    {
      name: "Best",
      title: `Best ${scoreName}`,
      kind: "number",
      cell: (job) => score(best(job)),
      rank: best,
    },
    { title: "Epochs", kind: "number", cell: epochs, rank: (job) => job.epoch },
    { title: "Tags and parameters", kind: "long", cell: labels },
    { title: "Device time", kind: "number", cell: (job) => duration(seconds(job)), rank: seconds },
    { title: "Submitted", cell: (job) => date(job.submitted_at), rank: (job) => job.submitted_at },
  ].map((column) => ({ name: column.title, ...column }));
}

function withSortButton(column) {
  if (!column.rank) return column;
  const title = withAttributes(make("button", column.title), { "data-order": column.name });
  const direction = view.sign > 0 ? "ascending" : "descending";
  return {
    ...column,
    title,
    attributes: column.name === view.order ? { "aria-sort": direction } : {},
  };
}

/** Jobs that lack the value come last, either way. */
function sorted(jobs, rank) {
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  const lacks = (value) => value === undefined || Number.isNaN(value);
  const order = (a, b) => (typeof a === "string" ? compare(a, b) : a - b);
  return jobs
    .map((job) => ({ job, value: rank(job) }))
    .sort((a, b) => lacks(a.value) - lacks(b.value) || view.sign * order(a.value, b.value) || 0)
    .map((each) => each.job);
}

function matching() {
  const words = byId("filter").value.toLowerCase().split(" ").filter(Boolean);
  const matches = (job) => {
    const texts = [
      job.name,
      job.owner,
      stateOf(job),
      ...(job.labels?.tags ?? []),
      ...paramTexts(job),
    ];
    return words.every((word) => texts.some((text) => text.toLowerCase().includes(word)));
  };
  return words.length ? [...known.values()].filter(matches) : [...known.values()];
}

function pager(count) {
  const button = (text, move, isPossible) =>
    Object.assign(withAttributes(make("button", text), { "data-move": move }), {
      disabled: !isPossible,
    });
  const last = Math.min(view.first + ROWS, count);
  const range = `${whole(view.first + 1)} to ${whole(last)} of ${whole(count)}.`;
  return make(
    "div.pager",
    quiet(`${range} Tick up to ${MAX_CHOSEN} to compare them.`),
    count > ROWS && [button("Previous", -ROWS, view.first > 0), button("Next", ROWS, last < count)],
  );
}

function drawJobs() {
  drawComparison(known);
  const jobs = matching();
  if (jobs.length === 0) {
    show(byId("jobs"), quiet(known.size ? "No job matches." : "There are no jobs."));
    return;
  }
  const columns = columnsFor(defaultScore(scoreNames(jobs)));
  const { rank } = columns.find((column) => column.name === view.order);
  view.first = Math.min(view.first, Math.floor((jobs.length - 1) / ROWS) * ROWS);
  const rows = sorted(jobs, rank).slice(view.first, view.first + ROWS);
  show(byId("jobs"), table(columns.map(withSortButton), rows), pager(jobs.length));
}

/** `onChoice` is called when a job is ticked, since its history is then needed. */
export function listenToJobs(onChoice) {
  byId("jobs").addEventListener("click", ({ target }) => {
    const { order, move } = target.dataset;
    if (order)
      Object.assign(view, { first: 0, order, sign: order === view.order ? -view.sign : 1 });
    if (move) view.first += Number(move);
    if (order || move) drawJobs();
  });
  byId("jobs").addEventListener("change", ({ target }) => {
    toggle(target.value);
    drawJobs();
    onChoice();
  });
  byId("filter").addEventListener("input", () => {
    view.first = 0;
    drawJobs();
  });
  byId("clear").addEventListener("click", () => {
    chosen.clear();
    drawJobs();
  });
  byId("comparison").addEventListener("change", drawJobs);
}

/** `endedCount` is how many jobs have ended since the daemon started, whoever's they were. */
export async function refreshJobs(endedCount) {
  const list = (unfinished_only) =>
    callForAll("ListJobs", "jobs", { all_users: true, with_details: true, unfinished_only });
  const unfinished = await list(true);
  const keys = new Set(unfinished.map(keyOf));
  const seconds = performance.now() / 1000;
  if (
    endedCount !== lastRead.endedCount ||
    unfinishedKeys.some((key) => !keys.has(key)) ||
    seconds - lastRead.seconds > REREAD_SECONDS
  ) {
    known = new Map((await list(false)).map((job) => [keyOf(job), job]));
    lastRead = { seconds, endedCount };
  }
  for (const job of unfinished) known.set(keyOf(job), job);
  unfinishedKeys = [...keys];
  await readChosenHistories(known);
  drawQueue(unfinished);
  drawJobs();
}
