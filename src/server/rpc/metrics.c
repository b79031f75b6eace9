/* GetMetrics and WatchMetrics. A watcher is sent nothing while its last message is unread, and its
 * points come from the database, so it holds one message and no job waits for it. */
#include "server/metrics/runs.h"
#include "server/rpc/history.h"

#include <string.h>

#define POINTS_FIELD 3
/* A workspace is listed for this long after its last training step. */
#define LISTED_MILLISECONDS 60000

/* Sets the watch's `number`, or else its `workspace`. */
static bool choose_run(struct call *call, const Recurd__V1__JobName *job, const char *workspace_id,
                       struct error *error)
{
    struct watch *watch = call->state;
    struct job_record record;
    struct lease *lease;
    if (!job == !*workspace_id)
        return FAIL(error, ERROR_INVALID, "Set either job or workspace_id.",
                    job ? "The call names both a job and a workspace"
                        : "The call names no job and no workspace");
    if (!job)
        return lease_look_up(&call->server->leases, &call->caller, workspace_id, &watch->workspace,
                             &lease, error);
    if (!job_find_named(call, job, &record, error))
        return false;
    watch->number = record.number;
    return true;
}

static struct lease *watched_lease(struct call *call)
{
    struct watch *watch = call->state;
    struct lease *lease = lease_find(&call->server->leases, watch->workspace);
    return lease && !lease->is_job ? lease : NULL;
}

/* The message points into `record` too. */
static bool describe_chosen(struct call *call, struct run_message *message,
                            struct job_record *record, struct error *error)
{
    struct watch *watch = call->state;
    struct server *server = call->server;
    record->number = watch->number;
    if (record->number == 0) {
        run_describe_workspace(
            message, call_now(call), watch->workspace.text,
            caller_find_owner(&call->caller, &server->users, watch->workspace.text),
            watched_lease(call));
        return true;
    }
    return (queue_find(&server->jobs, record->number) ||
            record_read(&server->records, record->number, record, error)) &&
           run_describe_job(message, &server->jobs, record);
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
    for (struct lease *lease = server->leases.first; lease; lease = lease->next) {
        if (!lease->run || (request->page && lease->number > request->page) ||
            (!sees_all && lease->owner != call->caller.user))
            continue;
        struct job *job = lease->is_job ? queue_find_running(&server->jobs, lease->id) : NULL;
        if (!job && (lease->is_job || lease->run->stepped_at == 0 ||
                     uv_now(&server->loop) - lease->run->stepped_at > LISTED_MILLISECONDS))
            continue;
        if (*bytes >= JOB_PAGE_BYTES)
            return lease->number;
        struct run_message message;
        *bytes += pack_run(job ? run_describe_job(&message, &server->jobs, &job->record)
                               : run_describe_workspace(&message, call_now(call), lease->id.text,
                                                        lease->owner, lease),
                           call->calls->message + *bytes);
    }
    return 0;
}

static size_t pack_machine(struct call *call)
{
    struct machine_metrics machine;
    machine_measure(&machine, &call->server->metrics);
    Recurd__V1__GetMetricsResponse part = RECURD__V1__GET_METRICS_RESPONSE__INIT;
    part.host = &machine.host;
    part.n_devices = machine.device_count;
    part.devices = machine.devices;
    return recurd__v1__get_metrics_response__pack(&part, call->calls->message);
}

static bool get_metrics(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__GetMetricsRequest *request = message;
    size_t bytes = request->page == 0 ? pack_machine(call) : 0;
    if (request->job || *request->workspace_id) {
        struct run_message chosen;
        struct job_record record;
        if (!choose_run(call, request->job, request->workspace_id, error) ||
            !describe_chosen(call, &chosen, &record, error))
            return false;
        bytes += pack_run(&chosen.run, call->calls->message + bytes);
    } else {
        Recurd__V1__GetMetricsResponse end = RECURD__V1__GET_METRICS_RESPONSE__INIT;
        end.next_page = list_runs(call, request, &bytes);
        bytes += recurd__v1__get_metrics_response__pack(&end, call->calls->message + bytes);
    }
    call_send(call, call->calls->message, bytes);
    call_finish(call, NULL);
    return true;
}

static uint64_t version_of_chosen(struct call *call)
{
    struct watch *watch = call->state;
    if (watch->number)
        return job_version(&call->server->jobs, watch->number);
    const struct lease *lease = watched_lease(call);
    return !lease ? UINT64_MAX : lease->run ? lease->run->version : 0;
}

static bool send_stats(struct call *call, const Recurd__V1__JobPlan *plan, struct error *error)
{
    struct watch *watch = call->state;
    struct run_message chosen;
    struct job_record record;
    if (!describe_chosen(call, &chosen, &record, error))
        return false;
    Recurd__V1__WatchMetricsResponse response = RECURD__V1__WATCH_METRICS_RESPONSE__INIT;
    response.run = &chosen.run;
    response.n_score_names = plan ? plan->training->n_score_names : 0;
    response.score_names = plan ? plan->training->score_names : NULL;
    size_t bytes = recurd__v1__watch_metrics_response__pack(&response, call->calls->message);
    if (chosen.run.job &&
        !job_append_history(
            call, "SELECT step, record FROM job_points WHERE job = ? AND step >= ? ORDER BY step",
            POINTS_FIELD, &bytes, error))
        return false;
    watch->seen = version_of_chosen(call);
    call_send(call, call->calls->message, bytes);
    bool is_over = chosen.run.job ? job_is_over(chosen.run.job->state) : !watched_lease(call);
    if (!watch->has_more && (!watch->follows || is_over))
        call_finish(call, NULL);
    return true;
}

static bool send_stats_if_any(struct call *call, struct error *error)
{
    struct watch *watch = call->state;
    bool has_update = watch->has_more || watch->seen != version_of_chosen(call);
    return call->outgoing || !has_update || send_stats(call, NULL, error);
}

static bool watch_metrics(struct call *call, const void *message, struct error *error)
{
    struct watch *watch = call->state;
    const Recurd__V1__WatchMetricsRequest *request = message;
    watch->next_key = (int64_t)LESSER(request->first_step, INT64_MAX);
    watch->follows = request->follow;
    call->stays_open = true;
    if (!choose_run(call, request->job, request->workspace_id, error))
        return false;
    return request->job ? job_send_with_plan(call, send_stats, error)
                        : send_stats(call, NULL, error);
}

const struct method metrics_methods[] = {
    {RECURD_METHOD("GetMetrics"), REQUEST_TYPE(get_metrics), get_metrics, .is_reserved = true,
     .state_bytes = sizeof(struct watch)},
    {RECURD_METHOD("WatchMetrics"), REQUEST_TYPE(watch_metrics), watch_metrics, .is_reserved = true,
     .state_bytes = sizeof(struct watch), .sent = job_go_on_replaying,
     .server_stopping = call_end_for_shutdown, .poll = send_stats_if_any},
    {0},
};
