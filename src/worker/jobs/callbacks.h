/* A job's early stopping, rate reduction and keeping of the best weights. The rules are those of
 * the Python client's callbacks, which follow Keras's. */
#ifndef RECURD_WORKER_JOBS_CALLBACKS_H
#define RECURD_WORKER_JOBS_CALLBACKS_H

#include "worker/jobs/job.h"

bool callbacks_prepare(struct job *job, struct error *error);
bool callbacks_read_rate(struct job *job, double *rate, struct error *error);
/* Acts on the epoch's scores, and moves on to the next epoch or to the end. */
bool callbacks_end_epoch(struct job *job, struct error *error);

#endif
