// The chosen jobs side by side: a curve for each, their parameters and their scores.

import { Chart } from "./chart.js";
import { byId, make, named, quiet, show, swatch, table, withAttributes } from "./dom.js";
import { duration, plain, score, whole } from "./format.js";
import { historyOf } from "./history.js";
import { defaultScore, paramsOf, scoreNames, scoreOf, stateOf } from "./scores.js";

// As many as there are colours.
export const MAX_CHOSEN = 10;

/** The colour of each chosen job, by its key. */
export const chosen = new Map();

const chart = new Chart("epoch");
byId("comparison-chart").append(chart.element);
let wantedScore;
byId("score").addEventListener("input", () => {
  wantedScore = byId("score").value;
});

export function toggle(key) {
  if (chosen.delete(key) || chosen.size === MAX_CHOSEN) return;
  const used = [...chosen.values()];
  chosen.set(
    key,
    [...Array(MAX_CHOSEN).keys()].find((color) => !used.includes(color)),
  );
}

/** Those that differ come first. The rest are dimmed. */
function paramRows(jobs) {
  const params = jobs.map(paramsOf);
  const rows = [...new Set(params.flatMap((each) => [...each.keys()]))].map((name) => {
    const values = params.map((each) => each.get(name) ?? "–");
    const isSame = jobs.length > 1 && new Set(values).size === 1;
    const cells = values.map((value) => (isSame ? quiet(named(value)) : named(value)));
    return { title: named(name), cells, isSame };
  });
  return rows.sort((a, b) => a.isSame - b.isSame);
}

function scoreRows(jobs, name) {
  const scores = jobs.map((job) => scoreOf(job, name));
  const ranks = scores.map((each) => each.sign * each.best);
  const least = Math.min(...ranks.filter((rank) => !Number.isNaN(rank)));
  const best = (each, place) =>
    make(jobs.length > 1 && ranks[place] === least ? "span.best" : "span", score(each.best));
  return [
    scores.some((each) => each.sign) && { title: ["best ", named(name)], cells: scores.map(best) },
    { title: ["last ", named(name)], cells: scores.map((each) => score(each.last)) },
  ].filter(Boolean);
}

function details(jobs, labels, colors, names) {
  const fact = (title, cell) => ({ title, cells: jobs.map(cell) });
  const rows = [
    ...paramRows(jobs),
    ...names.flatMap((name) => scoreRows(jobs, name)),
    fact("state", (job) => make(`span.${stateOf(job)}`, stateOf(job))),
    fact("epochs", (job) => whole(job.epoch)),
    fact("device time", (job) => duration(job.device_seconds)),
  ];
  const columns = labels.map((label, place) => ({
    title: [swatch(colors[place]), named(label)],
    kind: "text",
    cell: (row) => row.cells[place],
  }));
  return table([{ title: "", kind: "text", cell: (row) => quiet(row.title) }, ...columns], rows);
}

function chooseScore(names) {
  const option = (name) => withAttributes(make("option", plain(name)), { value: name });
  const name = [wantedScore, defaultScore(names), ...names].find((each) => names.includes(each));
  show(byId("score"), names.map(option));
  byId("score").value = name;
  byId("score").hidden = names.length === 0;
  return name;
}

/** `known` has every job by its key. One that has been deleted is no longer chosen. */
export function drawComparison(known) {
  for (const key of chosen.keys()) if (!known.has(key)) chosen.delete(key);
  byId("comparison").hidden = chosen.size === 0;
  if (chosen.size === 0) return;
  const [keys, colors] = [[...chosen.keys()], [...chosen.values()]];
  const jobs = keys.map((key) => known.get(key));
  const isShared = new Set(jobs.map((job) => job.owner)).size > 1;
  const labels = jobs.map((job) => (isShared ? `${job.owner}/${job.name}` : job.name));
  const names = scoreNames(jobs);
  const name = chooseScore(names);
  const curves = keys.map((key, place) => ({
    label: labels[place],
    color: colors[place],
    ...historyOf(key).curve(name, "epoch"),
  }));
  chart.draw(curves, byId("comparison-log").checked);
  show(byId("comparison-table"), details(jobs, labels, colors, names));
}

export async function readChosenHistories(known) {
  for (const key of chosen.keys())
    if (known.has(key)) await historyOf(key).readEpochs(known.get(key));
}
