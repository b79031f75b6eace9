/* What the calls about an existing job share. Each that has to wait looks again whenever it is
 * polled, so none holds a job that could be freed. */
#ifndef RECURD_SERVER_RPC_JOBS_H
#define RECURD_SERVER_RPC_JOBS_H

#include "server/jobs/description.h"
#include "server/rpc/methods.h"

/* Most have only their connection's own room, so their responses are small. */
#define JOB_PAGE_BYTES (12 * KIB)

bool job_find_named(struct call *call, const Recurd__V1__JobName *name, struct job_record *record,
                    struct error *error);

#endif
