/* One run of a job on a worker: its start, the events that the worker reports, and its end. */
#ifndef RECURD_SERVER_JOBS_RUNS_H
#define RECURD_SERVER_JOBS_RUNS_H

#include "server/jobs/queue.h"

/* Fails once a job that has had so many seconds is at its owner's --user-job-time. */
bool job_has_time_left(const struct users *users, const struct job_record *record, double seconds,
                       struct error *error);
/* It may free the job. */
void job_start(struct job *job);
void job_take_event(struct job_queue *queue, struct workspace_id id, const struct job_event *event,
                    struct error *answer);

#endif
