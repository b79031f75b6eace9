/* Decides which queued job starts next. Users take turns, and each user's jobs start in order.
 *
 * A queued job's rank is the number of its owner's jobs that are running or come before it. The job
 * with the lowest rank starts first, and among equals the oldest. So a user's first job goes ahead
 * of another's second, however many that other has queued. When MAX_RUNNING_JOBS are running, the
 * newest job of the user who has most is checkpointed and queued again for a user who has at least
 * two fewer. The worker then shares the device's time between the jobs that run. */
#ifndef RECURD_SERVER_JOBS_SCHEDULER_H
#define RECURD_SERVER_JOBS_SCHEDULER_H

#include "server/jobs/queue.h"

/* Opens the queue, and starts its jobs from then on. */
bool job_scheduler_open(struct job_queue *queue, struct error *error);

#endif
