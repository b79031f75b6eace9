/* DrainDevice, GetUsage and DeleteUserData. */
#include "base/log.h"
#include "server/auth/tokens.h"
#include "server/rpc/models.h"
#include "server/transport/call_admission.h"
#include "server/workers/parking.h"
#include "server/workers/quotas.h"

#include <errno.h>
#include <string.h>

#define USERS_IN_A_PAGE 64

/* What DeleteUserData has deleted so far. */
struct purge {
    struct user *user;
    uint32_t jobs, workspaces, datasets, tokens, model_versions;
};

/* The call's state is the set of devices. */
static bool conclude_drain(struct call *call, struct error *error)
{
    struct server *server = call->server;
    for (size_t i = 0; i < server->devices.count; i++) {
        struct supervisor *device = &server->devices.items[i];
        if (!(*(const uint32_t *)call->state >> i & 1) || !device->is_drained || !device->process)
            continue;
        device_tick(device);
        if (device->parking_failure.code == ERROR_NONE)
            return true;
        *error = device->parking_failure;
        error_prefix(error, "%s takes no work, but is not yet empty", device->report.name);
        return false;
    }
    call_respond_when_durable(call, NULL);
    return true;
}

static bool drain_device(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__DrainDeviceRequest *request = message;
    struct server *server = call->server;
    uint32_t *set = call->state;
    if (!caller_require_admin(&call->caller, "drain or resume a device", error) ||
        !devices_choose(&server->devices, request->device, set, error) ||
        !devices_drain(&server->devices, *set, !request->resume, error))
        return false;
    queue_leave_drained_devices(&server->jobs);
    queue_note_room(&server->jobs);
    log_event(
        LOG_INFO, request->resume ? "A device is back in service." : "A device is being drained.",
        "device", *request->device ? request->device : "all", "by", call->caller.user->name, NULL);
    call->is_working = true;
    return conclude_drain(call, error);
}

/* Points into itself. */
struct usage_message {
    Recurd__V1__Usage usage;
    Recurd__V1__Holding host, device, disk, streams, jobs;
};

static Recurd__V1__Holding *hold(Recurd__V1__Holding *holding, uint64_t used, uint64_t quota)
{
    recurd__v1__holding__init(holding);
    holding->used = used;
    holding->quota = quota;
    return holding;
}

static bool describe_user(struct usage_message *message, struct server *server, struct user *user,
                          uint32_t days, struct error *error)
{
    struct quota quota = quota_of(&server->users, user);
    struct account held = quotas_memory_held(&server->leases, user);
    Recurd__V1__Usage *usage = &message->usage;
    recurd__v1__usage__init(usage);
    usage->user = user->name;
    usage->weight = (uint32_t)quota.weight;
    usage->host_memory = hold(&message->host, account_host_bytes(&held), quota.host_bytes);
    usage->device_memory = hold(&message->device, account_device_bytes(&held), quota.device_bytes);
    usage->disk = hold(&message->disk, user->disk_bytes, quota.disk_bytes);
    usage->streams =
        hold(&message->streams, admission_streams_held(&server->calls, user), quota.streams);
    usage->jobs = hold(&message->jobs, user->running_jobs, quota.jobs);
    return users_device_seconds(&server->users, user, days, &usage->device_seconds, error);
}

static bool get_usage(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__GetUsageRequest *request = message;
    struct users *users = &call->server->users;
    struct usage_message messages[USERS_IN_A_PAGE];
    Recurd__V1__Usage *pointers[USERS_IN_A_PAGE];
    Recurd__V1__GetUsageResponse response = RECURD__V1__GET_USAGE_RESPONSE__INIT;
    response.users = pointers;
    quotas_count_disk(&call->server->users);
    uint64_t next = request->page;
    for (; next < users->count && response.n_users < USERS_IN_A_PAGE; next++) {
        struct usage_message *usage = &messages[response.n_users];
        if (!caller_may_touch(&call->caller, users->users[next].number))
            continue;
        if (!describe_user(usage, call->server, &users->users[next], request->days, error))
            return false;
        pointers[response.n_users++] = &usage->usage;
    }
    response.next_page = next < users->count ? next : 0;
    call_respond(call, &response);
    return true;
}

/* Sets `is_done` once none is left. */
static bool purge_jobs(struct call *call, bool *is_done, struct error *error)
{
    struct server *server = call->server;
    struct purge *purge = call->state;
    struct job_record record = {0};
    *is_done = true;
    for (;;) {
        struct query query = database_query(
            &server->database, RECORDS_WHERE "user = ? AND number > ? ORDER BY number",
            SQL_VALUES(SQL_INTEGER(purge->user->number), SQL_INTEGER(record.number)));
        bool found = record_next(&server->records, &query, &record);
        if (!query_end(&query, error))
            return false;
        if (!found)
            return true;
        if (record.state == JOB(QUEUED) &&
            !job_change_state(&server->jobs, &record, JOB(CANCELLED), "", error))
            return false;
        if (queue_find(&server->jobs, record.number))
            *is_done = false;
        else if (job_delete(&server->jobs, &record, error))
            purge->jobs++;
        else
            return false;
    }
}

/* Their streams, and any call with a token that has just been revoked. */
static void end_calls_of_user(struct call *call)
{
    const struct purge *purge = call->state;
    struct error deleted, revoked;
    error_set(&deleted, ERROR_ABORTED, "Build the model again.",
              "The data of \"%s\" was deleted by \"%s\"", purge->user->name,
              call->caller.user->name);
    fail_as_revoked(&revoked);
    for (struct call *other = call->calls->first; other; other = other->next) {
        int64_t token = other->caller.token_number;
        if (other->caller.user != purge->user)
            continue;
        if (other->method->stream_bytes)
            call_interrupt(other, &deleted);
        else if (token != 0 && token != call->caller.token_number)
            call_interrupt(other, &revoked);
    }
}

/* Sets `is_done` once nobody is using any of them. */
static bool purge_models(struct call *call, bool *is_done, struct error *error)
{
    struct purge *purge = call->state;
    struct models *models = &call->server->models;
    bool ok = models_forget_user(models, purge->user->name, error) &&
              models_delete(models, purge->user->number, 0, 0, &purge->model_versions, error);
    *is_done = models_withdraw(call->server);
    return ok;
}

static bool go_on_purging(struct call *call, struct error *error)
{
    struct server *server = call->server;
    struct purge *purge = call->state;
    end_calls_of_user(call);
    bool has_no_jobs, has_no_models;
    if (!purge_jobs(call, &has_no_jobs, error) || !purge_models(call, &has_no_models, error))
        return false;
    if (leases_delete_all_of(&server->leases, purge->user, &purge->workspaces) > 0 ||
        !has_no_jobs || !has_no_models)
        return true;
    purge->workspaces += state_delete_all_of(&server->state, purge->user->number);
    struct dataset_deletion deletion =
        datasets_delete(&server->datasets, owner_id(purge->user->number).text);
    purge->datasets += deletion.deleted;
    tmpfs_recount(&server->tmpfs);
    if (deletion.failure != 0)
        return deletion.failure == EWOULDBLOCK ||
               FAIL(error, ERROR_INTERNAL, "Check the daemon's --state-dir.",
                    "Cannot delete a data set: %s", strerror(deletion.failure));
    if (!logins_release(&server->users, purge->user, error))
        return false;
    log_event(LOG_INFO, "A user's data was deleted.", "user", purge->user->name, "by",
              call->caller.user->name, NULL);
    Recurd__V1__DeleteUserDataResponse response = RECURD__V1__DELETE_USER_DATA_RESPONSE__INIT;
    response.jobs = purge->jobs;
    response.workspaces = purge->workspaces;
    response.datasets = purge->datasets;
    response.tokens = purge->tokens;
    response.model_versions = purge->model_versions;
    call_respond_when_durable(call, &response);
    return true;
}

static bool delete_user_data(struct call *call, const void *message, struct error *error)
{
    const char *name = ((const Recurd__V1__DeleteUserDataRequest *)message)->user;
    if (!*name)
        return FAIL(error, ERROR_INVALID, "Name the user, even if it is you.",
                    "The call names no user");
    struct purge *purge = call->state;
    purge->user = caller_choose_user(&call->caller, &call->server->users, name, error);
    call->is_working = true;
    /* Those who purge themselves over the network could not make another token. */
    return purge->user &&
           tokens_revoke_all_of(&call->server->users, purge->user, call->caller.token_number,
                                &purge->tokens, error) &&
           go_on_purging(call, error);
}

const struct method admin_methods[] = {
    {RECURD_METHOD("DrainDevice"), REQUEST_TYPE(drain_device), drain_device, .is_reserved = true,
     .state_bytes = sizeof(uint32_t), .poll = conclude_drain},
    {RECURD_METHOD("GetUsage"), REQUEST_TYPE(get_usage), get_usage, .is_reserved = true},
    {RECURD_METHOD("DeleteUserData"), REQUEST_TYPE(delete_user_data), delete_user_data,
     .is_reserved = true, .state_bytes = sizeof(struct purge),
     .server_stopping = call_end_for_shutdown, .poll = go_on_purging},
    {0},
};
