/* Tells the server how a job goes. */
#ifndef RECURD_WORKER_JOBS_EVENTS_H
#define RECURD_WORKER_JOBS_EVENTS_H

#include "worker/jobs/job.h"

/* Fills in the progress. False, with the server's answer, if it could not store the event. */
bool job_send_event(struct job *job, struct job_event *event, struct error *error);

#endif
