/* GetMetrics and WatchMetrics. A watcher is sent nothing while its last message is unread, and its
 * points come from the database, so it holds one message and no job waits for it. */
#include "server/metrics/machine.h"
#include "server/metrics/runs.h"
#include "server/rpc/jobs.h"

#include <string.h>

#define POINTS_FIELD 3
/* A workspace is listed for this long after its last training step. */
#define LISTED_MILLISECONDS 60000

/* Sets the call's `job.number`, or else its `watched`. */
static bool choose_run(struct call *call, const Recurd__V1__JobName *job, const char *workspace_id,
                       struct error *error)
{
    struct job_record record;
    struct lease *lease;
    if (!job == !*workspace_id)
        return FAIL(error, ERROR_INVALID, "Set either job or workspace_id.",
                    job ? "The call names both a job and a workspace"
                        : "The call names no job and no workspace");
    return job ? job_find_named(call, job, &record, error)
               : lease_look_up(call->server, &call->caller, workspace_id, &call->watched, &lease,
                               error);
}

static struct lease *watched_lease(struct call *call)
{
    struct lease *lease = lease_find(call->server, call->watched);
    return lease && !lease->is_job ? lease : NULL;
}

/* The message points into `record` too. */
static bool describe_chosen(struct call *call, struct run_message *message,
                            struct job_record *record, struct error *error)
{
    struct server *server = call->server;
    record->number = call->job.number;
    if (record->number == 0) {
        run_describe_workspace(message, server, call->watched.text,
                               caller_find_owner(server, &call->caller, call->watched.text),
                               watched_lease(call));
        return true;
    }
    return (queue_find(server, record->number) ||
            record_read(server, record->number, record, error)) &&
           run_describe_job(message, server, record);
}

/* Packed messages join into one. */
static size_t pack_run(Recurd__V1__RunMetrics *run, uint8_t *to)
{
    Recurd__V1__GetMetricsResponse part = RECURD__V1__GET_METRICS_RESPONSE__INIT;
    part.n_runs = 1;
    part.runs = &run;
    return recurd__v1__get_metrics_response__pack(&part, to);
}

/* Leases are kept newest first, so their numbers fall. Returns the next page's. */
static uint64_t list_runs(struct call *call, const Recurd__V1__GetMetricsRequest *request,
                          size_t *bytes)
{
    struct server *server = call->server;
    bool sees_all = request->all_users && call->caller.is_admin;
    for (struct lease *lease = server->leases; lease; lease = lease->next) {
        if (!lease->run || (request->page && lease->number > request->page) ||
            (!sees_all && lease->owner != call->caller.user))
            continue;
        struct job *job = lease->is_job ? queue_find_running(server, lease->id) : NULL;
        if (!job && (lease->is_job || lease->run->stepped_at == 0 ||
                     uv_now(&server->loop) - lease->run->stepped_at > LISTED_MILLISECONDS))
            continue;
        if (*bytes >= JOB_PAGE_BYTES)
            return lease->number;
        struct run_message message;
        *bytes += pack_run(
            job ? run_describe_job(&message, server, &job->record)
                : run_describe_workspace(&message, server, lease->id.text, lease->owner, lease),
            server->message + *bytes);
    }
    return 0;
}

static size_t pack_machine(struct server *server)
{
    struct machine_metrics machine;
    machine_measure(&machine, server);
    Recurd__V1__GetMetricsResponse part = RECURD__V1__GET_METRICS_RESPONSE__INIT;
    part.host = &machine.host;
    part.n_devices = machine.device_count;
    part.devices = machine.devices;
    return recurd__v1__get_metrics_response__pack(&part, server->message);
}

static bool get_metrics(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__GetMetricsRequest *request = message;
    struct server *server = call->server;
    size_t bytes = request->page == 0 ? pack_machine(server) : 0;
    if (request->job || *request->workspace_id) {
        struct run_message chosen;
        struct job_record record;
        if (!choose_run(call, request->job, request->workspace_id, error) ||
            !describe_chosen(call, &chosen, &record, error))
            return false;
        bytes += pack_run(&chosen.run, server->message + bytes);
    } else {
        Recurd__V1__GetMetricsResponse end = RECURD__V1__GET_METRICS_RESPONSE__INIT;
        end.next_page = list_runs(call, request, &bytes);
        bytes += recurd__v1__get_metrics_response__pack(&end, server->message + bytes);
    }
    call_send(call, server->message, bytes);
    call_finish(call, NULL);
    return true;
}

static uint64_t version_of_chosen(struct call *call)
{
    if (call->job.number)
        return job_version(call->server, call->job.number);
    const struct lease *lease = watched_lease(call);
    return !lease ? UINT64_MAX : lease->run ? lease->run->version : 0;
}

static bool send_stats(struct call *call, const Recurd__V1__JobPlan *plan, struct error *error)
{
    struct run_message chosen;
    struct job_record record;
    if (!describe_chosen(call, &chosen, &record, error))
        return false;
    Recurd__V1__WatchMetricsResponse response = RECURD__V1__WATCH_METRICS_RESPONSE__INIT;
    response.run = &chosen.run;
    response.n_score_names = plan ? plan->training->n_score_names : 0;
    response.score_names = plan ? plan->training->score_names : NULL;
    size_t bytes = recurd__v1__watch_metrics_response__pack(&response, call->server->message);
    if (chosen.run.job &&
        !job_append_history(
            call, "SELECT step, record FROM job_points WHERE job = ? AND step >= ? ORDER BY step",
            POINTS_FIELD, &bytes, error))
        return false;
    call->job.seen = version_of_chosen(call);
    call_send(call, call->server->message, bytes);
    bool is_over = chosen.run.job ? job_is_over(chosen.run.job->state) : !watched_lease(call);
    if (!call->job.has_more && (!call->job.follows || is_over))
        call_finish(call, NULL);
    return true;
}

static bool send_stats_if_any(struct call *call, struct error *error)
{
    bool has_event = call->job.has_more || call->job.seen != version_of_chosen(call);
    return call->outgoing || !has_event || send_stats(call, NULL, error);
}

static bool watch_metrics(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__WatchMetricsRequest *request = message;
    call->job.next_key = (int64_t)LESSER(request->first_step, INT64_MAX);
    call->job.follows = request->follow;
    call->stays_open = true;
    if (!choose_run(call, request->job, request->workspace_id, error))
        return false;
    return request->job ? job_send_with_plan(call, send_stats, error)
                        : send_stats(call, NULL, error);
}

const struct method metrics_methods[] = {
    {RECURD_METHOD("GetMetrics"), REQUEST_TYPE(get_metrics), get_metrics, .is_reserved = true},
    {RECURD_METHOD("WatchMetrics"), REQUEST_TYPE(watch_metrics), watch_metrics, .is_reserved = true,
     .sent = job_go_on_replaying, .server_stopping = call_end_for_shutdown,
     .poll = send_stats_if_any},
    {0},
};
