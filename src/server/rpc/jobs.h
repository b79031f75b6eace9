/* What the calls about an existing job share. Each that has to wait looks again whenever it is
 * polled, so none holds a job that could be freed. */
#ifndef RECURD_SERVER_RPC_JOBS_H
#define RECURD_SERVER_RPC_JOBS_H

#include "server/server.h"

/* Most have only their connection's own room, so their responses are small. */
#define JOB_PAGE_BYTES (12 * KIB)

/* Also sets the call's `job.number`. */
bool job_find_named(struct call *call, const Recurd__V1__JobName *name, struct job_record *record,
                    struct error *error);

/* fetch.c: the method FetchJobModel. */
bool fetch_start(struct call *call, const void *message, struct error *error);
bool fetch_poll(struct call *call, struct error *error);
void fetch_destroy(struct call *call);

/* watch.c, for the calls that replay a history. This changes whenever the job does. */
uint64_t job_version(const struct server *server, int64_t number);
/* Appends the next page of stored records to the server's message, as that field. `sql` is given
 * the call's job and `next_key`, and selects each record after its key. */
bool job_append_history(struct call *call, const char *sql, uint8_t field, size_t *bytes,
                        struct error *error);
/* Calls `send` with the plan of the call's job. */
bool job_send_with_plan(struct call *call,
                        bool (*send)(struct call *call, const Recurd__V1__JobPlan *plan,
                                     struct error *error),
                        struct error *error);
void job_go_on_replaying(struct call *call);

static inline bool job_is_over(Recurd__V1__JobState state)
{
    return state == JOB(FINISHED) || state == JOB(FAILED) || state == JOB(CANCELLED);
}

#endif
