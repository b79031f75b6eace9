/* Deletes jobs that have ended, under --job-retention. */
#ifndef RECURD_SERVER_JOBS_EXPIRY_H
#define RECURD_SERVER_JOBS_EXPIRY_H

#include "server/jobs/queue.h"

void jobs_expire(struct job_queue *queue);
/* For time in which the daemon did not run. */
void jobs_postpone_expiry(struct job_queue *queue, double seconds);
/* Deletes all that are not live. */
void jobs_clear(struct job_queue *queue);

#endif
