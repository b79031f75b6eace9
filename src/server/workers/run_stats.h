/* The training statistics of one workspace or job, added up from its worker's reports. */
#ifndef RECURD_SERVER_WORKERS_RUN_STATS_H
#define RECURD_SERVER_WORKERS_RUN_STATS_H

#include "wire/training_stats.h"

/* A lease has one from its worker's first report. */
struct run {
    struct training_counters total;
    /* Each fades: the first gives the rates, and the second the time left. */
    struct training_counters recent, lasting;
    struct reading reading;
    char notice[NOTICE_BYTES];
    uint64_t version;
    uint64_t stepped_at; /* the loop's milliseconds */
};

/* `now` is the loop's milliseconds. */
void run_add_stats(struct run *run, const struct training_stats *stats, uint64_t now);

#endif
