/* gRPC's standard health service. */
#include "server/rpc/health.h"

#include "server/server.h"

#include "grpc/health/v1/health.pb-c.h"

#include <string.h>
#include <unistd.h>

#define SERVICE "/grpc.health.v1.Health/"
#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

/* The empty name is the daemon as a whole. */
static char *const services[] = {"", "recurd.v1.RecurdService"};

bool health_has_state(const struct state_directory *state)
{
    const struct worker_settings *places = &state->settings->worker;
    char lock[PATH_MAX] = "", database[PATH_MAX] = "";
    text_append(lock, sizeof lock, "%s/lock", state->directory);
    text_append(database, sizeof database, "%s/" DATABASE_NAME, state->directory);
    const char *parts[] = {database, places->snapshot_directory, places->dataset_directory,
                           places->checkpoint_directory};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (access(parts[i], W_OK) != 0)
            return false;
    struct stat held, named;
    return fstat(state->lock, &held) == 0 && stat(lock, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static Grpc__Health__V1__HealthCheckResponse health_of(const struct server *server,
                                                       const char *name)
{
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = STATUS(SERVICE_UNKNOWN);
    for (size_t i = 0; i < COUNT_OF(services); i++)
        if (strcmp(name, services[i]) == 0)
            response.status = server->stopping || !health_has_state(&server->state)
                                  ? STATUS(NOT_SERVING)
                                  : STATUS(SERVING);
    return response;
}

static bool check(struct call *call, const void *request, struct error *error)
{
    const char *name = ((const Grpc__Health__V1__HealthCheckRequest *)request)->service;
    Grpc__Health__V1__HealthCheckResponse response = health_of(call->server, name);
    if (response.status == STATUS(SERVICE_UNKNOWN))
        return FAIL(error, ERROR_NOT_FOUND, "Ask about \"\" or \"recurd.v1.RecurdService\".",
                    "The daemon has no service \"%.128s\"", name);
    call_respond(call, &response);
    return true;
}

static bool list(struct call *call, const void *request, struct error *error)
{
    (void)request, (void)error;
    Grpc__Health__V1__HealthCheckResponse health = health_of(call->server, "");
    Grpc__Health__V1__HealthListResponse__StatusesEntry entries[COUNT_OF(services)];
    Grpc__Health__V1__HealthListResponse__StatusesEntry *pointers[COUNT_OF(services)];
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        pointers[i] = &entries[i];
        grpc__health__v1__health_list_response__statuses_entry__init(pointers[i]);
        entries[i].key = services[i];
        entries[i].value = &health;
    }
    Grpc__Health__V1__HealthListResponse response = GRPC__HEALTH__V1__HEALTH_LIST_RESPONSE__INIT;
    response.n_statuses = COUNT_OF(services);
    response.statuses = pointers;
    call_respond(call, &response);
    return true;
}

static void end_watch_if_stopping(struct call *call)
{
    struct error reason;
    if (!call->started || call->outgoing || server_is_serving(call->server, &reason))
        return;
    Grpc__Health__V1__HealthCheckResponse response = health_of(call->server, "");
    call_send_message(call, &response);
    call_finish(call, &reason);
}

static bool watch(struct call *call, const void *request, struct error *error)
{
    (void)error;
    const char *name = ((const Grpc__Health__V1__HealthCheckRequest *)request)->service;
    Grpc__Health__V1__HealthCheckResponse response = health_of(call->server, name);
    call->stays_open = true;
    call->job.seen = response.status;
    call_send_message(call, &response);
    return true;
}

/* `job.seen` is the status that the call was last sent. */
static bool report_change(struct call *call, struct error *error)
{
    (void)error;
    Grpc__Health__V1__HealthCheckResponse response = health_of(call->server, "");
    if (call->outgoing || call->job.seen == response.status ||
        call->job.seen == STATUS(SERVICE_UNKNOWN))
        return true;
    call->job.seen = response.status;
    call_send_message(call, &response);
    return true;
}

const struct method health_methods[] = {
    {SERVICE "Check", &grpc__health__v1__health_check_request__descriptor, check,
     .is_reserved = true, .is_open_to_all = true},
    {SERVICE "List", &grpc__health__v1__health_list_request__descriptor, list, .is_reserved = true,
     .is_open_to_all = true},
    {SERVICE "Watch", &grpc__health__v1__health_check_request__descriptor, watch,
     .is_reserved = true, .is_open_to_all = true, .sent = end_watch_if_stopping,
     .server_stopping = end_watch_if_stopping, .poll = report_change},
    {0},
};
