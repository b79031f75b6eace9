/* The metrics of a job, or of a workspace that is trained over streams. */
#ifndef RECURD_SERVER_METRICS_RUNS_H
#define RECURD_SERVER_METRICS_RUNS_H

#include "server/jobs/description.h"

/* Points into itself, and into the record or the lease. */
struct run_message {
    Recurd__V1__RunMetrics run;
    struct job_message job;
    Recurd__V1__Reading reading;
    Recurd__V1__TimeSpent spent, recent;
};

/* For a live job only the record's number is read. */
Recurd__V1__RunMetrics *run_describe_job(struct run_message *message, struct job_queue *queue,
                                         struct job_record *record);
/* `lease` is NULL for one that is parked. `now` is the loop's milliseconds. */
Recurd__V1__RunMetrics *run_describe_workspace(struct run_message *message, uint64_t now, char *id,
                                               struct user *owner, struct lease *lease);

#endif
