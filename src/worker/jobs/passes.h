/* A job's way through its samples, and the scores that come of it. Each step is a command of its
 * own and its outputs are added here in order, so where a job was interrupted changes no bit. */
#ifndef RECURD_WORKER_JOBS_PASSES_H
#define RECURD_WORKER_JOBS_PASSES_H

#include "worker/jobs/job.h"

/* Sets `issued` to the pass's next command. False if that needs the outputs of those in flight. */
bool pass_issue_next(struct job *job);
/* Drops the steps of the last command that have not been launched. They are issued again. */
void pass_take_back_steps(struct job *job);
/* Once the runner has planned a new command, and before it runs it. */
bool pass_check_command(struct job *job, struct error *error);
void pass_take_outputs(void *job, const struct step_buffers *buffers);
/* After its last step's outputs: issues the scores' graph, or takes the scores without one. */
bool pass_score(struct job *job, struct error *error);

#endif
