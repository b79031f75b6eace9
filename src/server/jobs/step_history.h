/* Jobs' histories by step, as the database holds them. They go when their job does. */
#ifndef RECURD_SERVER_JOBS_STEP_HISTORY_H
#define RECURD_SERVER_JOBS_STEP_HISTORY_H

#include "server/jobs/queue.h"

/* They replace whatever a run that was lost has left from their first step on. */
void points_store(struct job_queue *queue, struct workspace_id job_id,
                  const struct step_point *points, size_t count, struct error *answer);

#endif
