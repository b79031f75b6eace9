/* For WatchJob and WatchMetrics, which replay a job's stored history and then follow it. The
 * history is read from the database at the client's pace, so no job waits for a watcher. */
#ifndef RECURD_SERVER_RPC_HISTORY_H
#define RECURD_SERVER_RPC_HISTORY_H

#include "server/rpc/jobs.h"

/* The state of such a call. */
struct watch {
    int64_t number;                /* of the job, or 0 for a workspace */
    struct workspace_id workspace; /* then */
    uint64_t seen;                 /* the version that was last sent */
    int64_t next_key;              /* of the history: an epoch or a step */
    bool follows, has_more;
};

/* Appends the next page of stored records to `calls->message`, as that field. `sql` is given the
 * job and `next_key`, and selects each record after its key. */
bool job_append_history(struct call *call, const char *sql, uint8_t field, size_t *bytes,
                        struct error *error);
/* Calls `send` with the plan of the call's job. */
bool job_send_with_plan(struct call *call,
                        bool (*send)(struct call *call, const Recurd__V1__JobPlan *plan,
                                     struct error *error),
                        struct error *error);
/* The method's `sent`. */
void job_go_on_replaying(struct call *call);

#endif
