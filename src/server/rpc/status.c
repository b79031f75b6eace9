/* GetStatus: the devices, and where the bytes are. */
#include "server/rpc/methods.h"
#include "server/transport/call_admission.h"

#include <unistd.h>

static bool get_status(struct call *call, const void *request, struct error *error)
{
    (void)request, (void)error;
    struct server *server = call->server;
    struct memory_message host_memory, memories[MAX_GPUS];
    struct device_message devices[MAX_GPUS];
    Recurd__V1__Device *pointers[MAX_GPUS];
    for (size_t i = 0; i < server->devices.count; i++) {
        struct supervisor *supervisor = &server->devices.items[i];
        device_message_fill(&devices[i], &supervisor->report);
        pointers[i] = &devices[i].device;
        pointers[i]->reserves_memory = supervisor->request.growth == GROWTH_RESERVE;
        pointers[i]->is_drained = supervisor->is_drained;
        pointers[i]->busy_seconds = supervisor->busy_seconds;
        pointers[i]->worker_pid =
            supervisor->process ? (uint32_t)process_id(supervisor->process) : 0;
        pointers[i]->memory = memory_message_fill(&memories[i], supervisor->ledger.device_limit,
                                                  supervisor->ledger.total.device_bytes);
    }
    Recurd__V1__GetStatusResponse response = RECURD__V1__GET_STATUS_RESPONSE__INIT;
    response.version = RECURD_VERSION;
    response.pid = (uint32_t)getpid();
    response.host_memory = memory_message_fill(&host_memory, server->budget.ledger.host_limit,
                                               server->budget.ledger.total.host_bytes);
    response.n_devices = server->devices.count;
    response.devices = pointers;
    response.workspaces = (uint32_t)server->leases.count;
    response.streams = server->streams.count;
    response.waiting_calls = admission_count_waiting(&server->calls);
    response.max_connections = connection_capacity(&server->budget, server->listeners.tls);
    response.host_limit_source = server->budget.bound.source;
    if (budget_is_short(&server->budget))
        response.shortage = server->budget.shortage.statement;
    response.dataset_bytes = server->datasets.bytes;
    response.dataset_quota_bytes = server->datasets.quota_bytes;
    response.running_jobs = server->jobs.running;
    response.queued_jobs = server->jobs.count - server->jobs.running;
    response.user = call->caller.user->name;
    response.is_admin = call->caller.is_admin;
    call_respond(call, &response);
    return true;
}

const struct method status_methods[] = {
    {RECURD_METHOD("GetStatus"), REQUEST_TYPE(get_status), get_status, .is_reserved = true},
    {0},
};
