/* gRPC's standard health service. */
#include "server/rpc/methods.h"

#include "grpc/health/v1/health.pb-c.h"

#include <string.h>

#define SERVICE "/grpc.health.v1.Health/"
#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

/* The empty name is the daemon as a whole. */
static char *const services[] = {"", "recurd.v1.RecurdService"};

static Grpc__Health__V1__HealthCheckResponse health_of(const struct server *server,
                                                       const char *name)
{
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = STATUS(SERVICE_UNKNOWN);
    for (size_t i = 0; i < COUNT_OF(services); i++)
        if (strcmp(name, services[i]) == 0)
            response.status = server->stopping || !state_is_usable(&server->state)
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
    if (!call->started || call->outgoing || !call->server->stopping)
        return;
    Grpc__Health__V1__HealthCheckResponse response = health_of(call->server, "");
    call_send_message(call, &response);
    call_end_for_shutdown(call);
}

static bool watch(struct call *call, const void *request, struct error *error)
{
    (void)error;
    const char *name = ((const Grpc__Health__V1__HealthCheckRequest *)request)->service;
    Grpc__Health__V1__HealthCheckResponse response = health_of(call->server, name);
    call->stays_open = true;
    *(int *)call->state = response.status;
    call_send_message(call, &response);
    return true;
}

/* The state is the status that the call was last sent. */
static bool report_change(struct call *call, struct error *error)
{
    (void)error;
    Grpc__Health__V1__HealthCheckResponse response = health_of(call->server, "");
    int *sent = call->state;
    if (call->outgoing || *sent == (int)response.status || *sent == STATUS(SERVICE_UNKNOWN))
        return true;
    *sent = response.status;
    call_send_message(call, &response);
    return true;
}

const struct method health_methods[] = {
    {SERVICE "Check", &grpc__health__v1__health_check_request__descriptor, check,
     .is_reserved = true, .is_open_to_all = true},
    {SERVICE "List", &grpc__health__v1__health_list_request__descriptor, list, .is_reserved = true,
     .is_open_to_all = true},
    {SERVICE "Watch", &grpc__health__v1__health_check_request__descriptor, watch,
     .is_reserved = true, .is_open_to_all = true, .state_bytes = sizeof(int),
     .sent = end_watch_if_stopping, .server_stopping = end_watch_if_stopping,
     .poll = report_change},
    {0},
};
