/* A checkpoint is a snapshot whose note is the job's position. Number 0 is the workspace as it was
 * submitted, and has none. Each has a file of its own, so a failed write touches no earlier one. */
#ifndef RECURD_WORKER_JOBS_CHECKPOINTS_H
#define RECURD_WORKER_JOBS_CHECKPOINTS_H

#include "worker/jobs/job.h"

/* Makes the job's loaded workspace. */
bool job_load(struct job *job, struct error *error);
/* Nothing may be in flight. Once `is_saving` is false again, the checkpoint has been written and
 * stored, unless there is a `save_error`. */
void job_begin_save(struct job *job);

#endif
