// A card with a live curve for each job that is running and each model that a client is fitting.

import { Cards } from "./chart.js";
import { callForAll } from "./daemon.js";
import { bar, byId, make, named, quiet, show } from "./dom.js";
import { compact, duration, percent, whole } from "./format.js";
import { historyOf } from "./history.js";
import { keyOf } from "./scores.js";

const MAX_CARDS = 12;
const MAX_FIT_POINTS = 2000;
// A fit that has been silent for this long has no rate to speak of.
const IDLE_SECONDS = 5;

const cards = new Cards(byId("runs"), "step");
let shown = [];

const runKey = (run) => (run.job ? keyOf(run.job) : run.workspace_id);
export const shownRunKeys = () => shown.map(runKey);

/** The daemon keeps no history of a fit, so its curve is of the readings that this page has seen. */
function noteReading(history, { step, loss }) {
  const last = history.points.at(-1)?.step ?? 0;
  if (step < last) history.points = [];
  if (step !== last && step > 0) history.points.push({ step, loss: Number(loss) });
  if (history.points.length > MAX_FIT_POINTS)
    history.points = history.points.filter((_, place) => place % 2 === 0);
}

function facts(run) {
  const { job, recent } = run;
  if (!job && run.seconds_since_step > IDLE_SECONDS)
    return [`last step ${duration(run.seconds_since_step)} ago`];
  const all = recent && Object.values(recent).reduce((sum, seconds) => sum + seconds);
  const waiting = (seconds, what) =>
    seconds > all / 2 && `${percent(seconds / all)} waiting for ${what}`;
  return [
    job
      ? `epoch ${whole(Math.min(job.epoch + 1, job.epochs))} of ${whole(job.epochs)}`
      : `step ${whole(run.reading.step)}`,
    `${compact(run.samples_per_second)} samples/s`,
    run.seconds_left >= 0 && `${duration(run.seconds_left)} left`,
    waiting(recent?.waiting_for_data_seconds, "data"),
    waiting(recent?.waiting_for_device_seconds, "the device"),
  ].filter(Boolean);
}

function card(run) {
  const { job } = run;
  const history = historyOf(runKey(run));
  const x = history.points.map((point) => point.step);
  const y = history.points.map((point) => point.loss);
  const validation = { label: "val_loss", color: 1, ...history.curve("val_loss", "step") };
  const title = job ? named(job.name) : `fit ${run.workspace_id.slice(-6)}`;
  const notes = [run.notice, job?.reason, job?.warning].filter(Boolean);
  return {
    key: runKey(run),
    curves: [{ label: "loss", color: 0, x, y }, ...(validation.x.length ? [validation] : [])],
    above: [
      make("div.title", make("h3", title, " ", quiet(named(run.owner))), quiet(named(run.device))),
      Boolean(job) && bar([(job.epoch + job.epoch_step / job.epoch_steps) / job.epochs, 0]),
      make(
        "div.facts.quiet",
        facts(run).map((fact) => make("span", fact)),
      ),
    ],
    below: notes.map((note) => make("p.warning", named(note))),
  };
}

/** Every user's first run, then every user's second, and so on, so that a sweep hides nobody. */
function inTurns(runs) {
  const counts = new Map();
  const ranked = runs.map((run) => {
    counts.set(run.owner, (counts.get(run.owner) ?? 0) + 1);
    return { run, rank: counts.get(run.owner) };
  });
  return ranked.sort((a, b) => a.rank - b.rank).map((each) => each.run);
}

const draw = () => cards.draw(shown.map(card), byId("runs-log").checked);
byId("runs-log").addEventListener("change", draw);

export async function refreshRuns() {
  const runs = (await callForAll("GetMetrics", "runs", { all_users: true })).reverse();
  shown = inTurns(runs).slice(0, MAX_CARDS);
  for (const run of shown) {
    const history = historyOf(runKey(run));
    if (run.job) {
      await history.readPoints(run.job);
      await history.readEpochs(run.job);
    } else {
      noteReading(history, run.reading);
    }
  }
  draw();
  const more = runs.length - shown.length;
  show(
    byId("runs-note"),
    runs.length === 0 && make("div.card", "Nothing is training."),
    more > 0 && make("p", `${whole(more)} more ${more === 1 ? "is" : "are"} running.`),
  );
}
