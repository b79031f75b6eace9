/* The figures of a job, or of a workspace that is trained over streams. */
#ifndef RECURD_SERVER_METRICS_RUNS_H
#define RECURD_SERVER_METRICS_RUNS_H

#include "server/jobs/queue.h"

/* A lease has one from its worker's first report. */
struct run {
    struct training_counters total;
    struct training_counters recent,
        lasting; /* each fades: one gives the rates, the other the time left */
    struct reading reading;
    char notice[NOTICE_BYTES];
    uint64_t version;
    uint64_t stepped_at; /* the loop's milliseconds */
};

/* Points into itself, and into the record or the lease. */
struct run_message {
    Recurd__V1__RunMetrics run;
    struct job_message job;
    Recurd__V1__Reading reading;
    Recurd__V1__TimeSpent spent, recent;
};

void run_take_stats(struct supervisor *supervisor, struct workspace_id id,
                    const struct training_stats *stats);

/* For a live job only the record's number is read. */
Recurd__V1__RunMetrics *run_describe_job(struct run_message *message, struct server *server,
                                         struct job_record *record);
/* `lease` is NULL for one that is parked. */
Recurd__V1__RunMetrics *run_describe_workspace(struct run_message *message, struct server *server,
                                               char *id, struct user *owner, struct lease *lease);

#endif
