/* What the calls about an existing job share. Each that has to wait looks again whenever it is
 * polled, so none holds a job that could be freed. */
#ifndef RECURD_SERVER_JOBS_CALLS_H
#define RECURD_SERVER_JOBS_CALLS_H

#include "server/server.h"

/* Most have only their connection's own room, so their responses are small. */
#define JOB_PAGE_BYTES (12 * KIB)

/* Also sets the call's `job.number`. */
bool job_find_named(struct call *call, const Recurd__V1__JobName *name, struct job_record *record,
                    struct error *error);

static inline bool job_is_over(Recurd__V1__JobState state)
{
    return state == JOB(FINISHED) || state == JOB(FAILED) || state == JOB(CANCELLED);
}

#endif
