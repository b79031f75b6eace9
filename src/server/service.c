/* The methods of RecurdService that take one request. Those about a workspace's contents are passed
 * to its worker as they came. */
#include "server/server.h"

#include <string.h>
#include <unistd.h>

#define SERVICE "/recurd.v1.RecurdService/"

static Recurd__V1__Workspace workspace_message(struct server *server, char *id)
{
    Recurd__V1__Workspace message = RECURD__V1__WORKSPACE__INIT;
    message.id = id;
    message.owner = server->user;
    message.lease_seconds = (double)server->settings.lease_milliseconds / 1000;
    message.retention_seconds = (double)server->settings.retention_milliseconds / 1000;
    return message;
}

static void worker_answered(void *owner, const struct error *error, const uint8_t *packed,
                            size_t bytes)
{
    struct call *call = owner;
    call->active_at = uv_now(&call->server->loop);
    if (!error && call->method->packet == PACKET_CREATE_WORKSPACE) {
        Recurd__V1__Workspace workspace = workspace_message(call->server, call->created.text);
        Recurd__V1__CreateWorkspaceResponse response = RECURD__V1__CREATE_WORKSPACE_RESPONSE__INIT;
        response.workspace = &workspace;
        call_send_message(call, &response);
    } else if (!error && call->method->packet == PACKET_DIAGNOSE) {
        uint8_t *both = call->server->message;
        memcpy(both, packed, bytes);
        call_send(call, both, bytes + pack_diagnosis(&call->server->diagnosis, both + bytes));
    } else if (!error) {
        call_send(call, packed, bytes);
    }
    call_finish(call, error);
    call_release(call);
}

/* A question has a lease too, as every errand does; the worker holds nothing for it, so it ends. */
static void ask_with_new_lease(struct call *call, const void *request, const uint8_t *packed,
                               size_t bytes)
{
    (void)request;
    struct error error;
    struct lease *lease = lease_create(call->server, &error);
    if (!lease) {
        call_finish(call, &error);
        return;
    }
    if (call->method->packet != PACKET_CREATE_WORKSPACE)
        lease->supervisor = call->server->devices;
    call->created = lease->id;
    call->errand.on_end = worker_answered;
    call_ask_worker(call, lease,
                    (struct packet){call->method->packet, .payload_bytes = (uint32_t)bytes},
                    packed);
}

static void pass_to_worker(struct call *call, const void *request, const uint8_t *packed,
                           size_t bytes)
{
    size_t offset =
        protobuf_c_message_descriptor_get_field_by_name(call->method->request_type, "workspace_id")
            ->offset;
    const char *id = *(char *const *)((const char *)request + offset);
    enum packet_kind kind = call->method->packet;
    bool deletes = kind == PACKET_DELETE_WORKSPACE;
    struct error error;
    struct lease *lease = lease_take(call->server, id, deletes, &error);
    call->errand.on_end = worker_answered;
    if (lease)
        call_ask_worker(call, lease,
                        (struct packet){kind, .payload_bytes = deletes ? 0 : (uint32_t)bytes},
                        packed);
    else
        call_finish(call, &error);
}

static void renew_lease(struct call *call, const void *request, const uint8_t *packed, size_t bytes)
{
    (void)packed, (void)bytes;
    char *id = ((const Recurd__V1__RenewLeaseRequest *)request)->workspace_id;
    struct error error;
    if (!lease_extend(call->server, id, &error)) {
        call_finish(call, &error);
        return;
    }
    Recurd__V1__Workspace workspace = workspace_message(call->server, id);
    Recurd__V1__RenewLeaseResponse response = RECURD__V1__RENEW_LEASE_RESPONSE__INIT;
    response.workspace = &workspace;
    call_respond(call, &response);
}

/* Points into itself. */
struct memory_message {
    Recurd__V1__Memory memory;
    Recurd__V1__MemoryUse uses[USE_COUNT], *pointers[USE_COUNT];
};

static Recurd__V1__Memory *fill_memory(struct memory_message *message, uint64_t limit,
                                       const uint64_t bytes[USE_COUNT])
{
    recurd__v1__memory__init(&message->memory);
    message->memory.limit_bytes = limit;
    message->memory.n_uses = USE_COUNT;
    message->memory.uses = message->pointers;
    for (enum memory_use use = 0; use < USE_COUNT; use++) {
        Recurd__V1__MemoryUse *line = message->pointers[use] = &message->uses[use];
        recurd__v1__memory_use__init(line);
        line->name = (char *)memory_use_name(use);
        line->bytes = bytes[use];
        message->memory.used_bytes += bytes[use];
    }
    return &message->memory;
}

static void get_status(struct call *call, const void *request, const uint8_t *packed, size_t bytes)
{
    (void)request, (void)packed, (void)bytes;
    struct server *server = call->server;
    struct memory_message host_memory, memories[MAX_CARDS];
    struct device_message devices[MAX_CARDS];
    Recurd__V1__Device *pointers[MAX_CARDS];
    for (size_t i = 0; i < server->device_count; i++) {
        struct supervisor *supervisor = &server->devices[i];
        device_message_fill(&devices[i], &supervisor->report);
        pointers[i] = &devices[i].device;
        pointers[i]->worker_pid =
            supervisor->process ? (uint32_t)process_id(supervisor->process) : 0;
        pointers[i]->memory = fill_memory(&memories[i], supervisor->ledger.device_limit,
                                          supervisor->ledger.total.device_bytes);
    }
    Recurd__V1__GetStatusResponse response = RECURD__V1__GET_STATUS_RESPONSE__INIT;
    response.version = RECURD_VERSION;
    response.pid = (uint32_t)getpid();
    response.host_memory =
        fill_memory(&host_memory, server->ledger.host_limit, server->ledger.total.host_bytes);
    response.n_devices = server->device_count;
    response.devices = pointers;
    response.workspaces = (uint32_t)server->lease_count;
    for (size_t lane = 0; lane < MAX_STREAMS; lane++)
        response.streams += server->lane_taken[lane];
    call_respond(call, &response);
}

#define REQUEST(name) &recurd__v1__##name##_request__descriptor

const struct method service_methods[] = {
    {SERVICE "CreateWorkspace", REQUEST(create_workspace), ask_with_new_lease,
     .packet = PACKET_CREATE_WORKSPACE},
    {SERVICE "RenewLease", REQUEST(renew_lease), renew_lease, .is_reserved = true},
    {SERVICE "DeleteWorkspace", REQUEST(delete_workspace), pass_to_worker,
     .packet = PACKET_DELETE_WORKSPACE, .is_reserved = true},
    {SERVICE "CreateVariables", REQUEST(create_variables), pass_to_worker,
     .packet = PACKET_CREATE_VARIABLES},
    {SERVICE "CreateGraph", REQUEST(create_graph), pass_to_worker, .packet = PACKET_CREATE_GRAPH},
    {SERVICE "DeleteGraph", REQUEST(delete_graph), pass_to_worker, .packet = PACKET_DELETE_GRAPH},
    {SERVICE "Predict", REQUEST(predict), pass_to_worker, .packet = PACKET_PREDICT},
    {SERVICE "GetStatus", REQUEST(get_status), get_status, .is_reserved = true},
    {SERVICE "Diagnose", REQUEST(diagnose), ask_with_new_lease, .packet = PACKET_DIAGNOSE},
    {SERVICE "EstimateMemory", REQUEST(estimate_memory), ask_with_new_lease,
     .packet = PACKET_ESTIMATE},
    {0},
};
