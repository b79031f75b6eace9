/* Detached jobs inside the worker. A job gives its runner the commands that a client would, one
 * step at a time, and can be saved between any two. */
#ifndef RECURD_WORKER_JOBS_JOBS_H
#define RECURD_WORKER_JOBS_JOBS_H

#include "worker/worker.h"

/* Takes PACKET_RUN_JOB, and the packets about a job that is running. */
void job_receive(struct worker *worker, const struct packet *packet);
/* Ends every job, and saves each first if there is a server to tell. */
void jobs_stop(struct worker *worker, bool saves);

#endif
