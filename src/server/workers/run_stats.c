#include "server/workers/run_stats.h"

#include <math.h>

/* In this time, what went before fades to 1/e. The longer one spans validation too. */
#define RECENT_SECONDS 10.0
#define LASTING_SECONDS 300.0

void run_add_stats(struct run *run, const struct training_stats *stats, uint64_t now)
{
    const struct training_counters *counters = &stats->counters;
    training_counters_add(&run->total, 1, counters);
    training_counters_add(&run->recent, exp(-training_counters_seconds(counters) / RECENT_SECONDS),
                          counters);
    training_counters_add(&run->lasting,
                          exp(-training_counters_seconds(counters) / LASTING_SECONDS), counters);
    run->reading = stats->reading;
    text_copy(run->notice, sizeof run->notice, stats->notice);
    run->version++;
    if (counters->steps > 0)
        run->stepped_at = now;
}
