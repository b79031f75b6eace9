#include "server/workers/run_stats.h"

#include <math.h>

/* In this time, what went before fades to 1/e. The longer one spans validation too. */
#define RECENT_SECONDS 10.0
#define LASTING_SECONDS 300.0

void run_add_stats(struct run *run, const struct training_stats *stats, uint64_t now)
{
    const struct effort *effort = &stats->effort;
    effort_add(&run->total, 1, effort);
    effort_add(&run->recent, exp(-effort_seconds(effort) / RECENT_SECONDS), effort);
    effort_add(&run->lasting, exp(-effort_seconds(effort) / LASTING_SECONDS), effort);
    run->reading = stats->reading;
    text_copy(run->notice, sizeof run->notice, stats->notice);
    run->version++;
    if (effort->steps > 0)
        run->stepped_at = now;
}
