// What is read from a Job message: who it is, its state, its parameters and its scores.

/** A name can be used again once its job is deleted. */
export const keyOf = (job) => JSON.stringify([job.owner, job.name, job.submitted_at]);

export const stateOf = (job) =>
  job.is_held ? "held" : job.state.replace("JOB_STATE_", "").toLowerCase();

/** A Map, since a name such as "__proto__" is no safe key for an object. */
export function paramsOf(job) {
  const value = (param) =>
    String(param.text ?? param.whole ?? param.number ?? param.truth ?? "None");
  return new Map(job.labels?.params.map((param) => [param.name, value(param)]));
}

export const scoreNames = (jobs) => [
  ...new Set(jobs.flatMap((job) => job.scores?.scores.map((each) => each.name) ?? [])),
];

export const defaultScore = (names) => (names.includes("val_loss") ? "val_loss" : "loss");

/** Its `last` and `best` value, and the `sign` that makes the better of two the lesser. Where it is
 * not known which way is better, there is no best. */
export function scoreOf(job, name) {
  const found = job.scores?.scores.find((each) => each.name === name);
  if (!found) return {};
  const last = Number(found.last);
  if (found.better === "SCORE_DIRECTION_LOWER") return { last, best: Number(found.least), sign: 1 };
  if (found.better === "SCORE_DIRECTION_HIGHER")
    return { last, best: Number(found.most), sign: -1 };
  return { last };
}
