// Jobs' histories. Each is read a page at a time, and later only from where it had got to.

import { call, Refusal } from "./daemon.js";
import { keyOf } from "./scores.js";

const MAX_EPOCHS = 5000;
// For one history in one refresh, so that a long one does not hold up the rest of the page.
const MAX_PAGES = 8;

let histories = new Map();

class History {
  /** Each has a `step` and a `loss`. The daemon thins them to about 12,000 at most. */
  points = [];
  #epochs = [];
  #scoreNames = [];
  #epochsReadTo = 0;

  /** A score by "epoch", counted from 1, or by "step". */
  curve(name, unit) {
    const place = this.#scoreNames.indexOf(name);
    const epochs = this.#epochs.filter((each) => each.scores[place] !== undefined);
    return {
      x: epochs.map((each) => (unit === "epoch" ? each.epoch + 1 : each.step)),
      y: epochs.map((each) => Number(each.scores[place])),
    };
  }

  async readEpochs(job) {
    for (let page = 0; page < MAX_PAGES && this.#epochsReadTo < job.epoch; page++) {
      const first_epoch = Math.max(this.#epochsReadTo, job.epoch - MAX_EPOCHS);
      const response = await watch("WatchJob", job, { first_epoch });
      if (!response?.epochs.length) return;
      this.#scoreNames = response.score_names;
      this.#epochs = this.#epochs.concat(response.epochs).slice(-MAX_EPOCHS);
      this.#epochsReadTo = this.#epochs.at(-1).epoch + 1;
    }
  }

  async readPoints(job) {
    const next = () => (this.points.at(-1)?.step ?? 0) + 1;
    for (let page = 0; page < MAX_PAGES && next() <= job.step; page++) {
      const response = await watch("WatchMetrics", job, { first_step: next() });
      if (!response?.points.length) return;
      this.points.push(...response.points.map(({ step, loss }) => ({ step, loss: Number(loss) })));
    }
  }
}

/** Null if the job has been deleted since it was listed. */
async function watch(method, job, fields) {
  try {
    const response = await call(method, {
      "job.name": job.name,
      "job.owner": job.owner,
      ...fields,
    });
    return keyOf(response.job ?? response.run.job) === keyOf(job) ? response : null;
  } catch (failure) {
    if (failure instanceof Refusal && failure.status === 404) return null;
    throw failure;
  }
}

export function historyOf(key) {
  if (!histories.has(key)) histories.set(key, new History());
  return histories.get(key);
}

export function keepHistories(keys) {
  histories = new Map([...histories].filter(([key]) => keys.includes(key)));
}
