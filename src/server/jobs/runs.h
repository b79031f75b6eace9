/* One run of a job on a worker: its start, the events that the worker reports, and its end. */
#ifndef RECURD_SERVER_JOBS_RUNS_H
#define RECURD_SERVER_JOBS_RUNS_H

#include "server/jobs/queue.h"

/* It may free the job. */
void job_start(struct job *job);
void job_take_event(struct job_queue *queue, struct workspace_id id, const struct job_event *event,
                    struct error *answer);

#endif
