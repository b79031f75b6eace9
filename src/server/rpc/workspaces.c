/* The methods of RecurdService that take one request. Those about a workspace's contents are passed
 * to its worker as they came. */
#include "server/server.h"
#include "server/workers/parked_workspaces.h"

#include <string.h>

static Recurd__V1__Workspace workspace_message(const struct call *call, char *id)
{
    struct server *server = call->server;
    Recurd__V1__Workspace message = RECURD__V1__WORKSPACE__INIT;
    message.id = id;
    message.owner = caller_find_owner(server, &call->caller, id)->name;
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
        Recurd__V1__Workspace workspace = workspace_message(call, call->created.text);
        Recurd__V1__CreateWorkspaceResponse response = RECURD__V1__CREATE_WORKSPACE_RESPONSE__INIT;
        response.workspace = &workspace;
        call_send_message(call, &response);
    } else if (!error && call->method->packet == PACKET_DIAGNOSE) {
        uint8_t *both = call->server->message;
        bytes = LESSER(bytes, MAX_MESSAGE_BYTES - sizeof(struct diagnosis));
        memcpy(both, packed, bytes);
        call_send(call, both, bytes + pack_diagnosis(&call->server->diagnosis, both + bytes));
    } else if (!error) {
        call_send(call, packed, bytes);
    }
    call_finish(call, error);
    call_release(call);
}

static bool pass_on(struct call *call, struct lease *lease, struct error *error)
{
    struct packet packet = {call->method->packet,
                            .payload_bytes = (uint32_t)call->server->message_bytes};
    call->worker_request.on_end = worker_answered;
    return lease && call_ask_worker(call, lease, packet, call->server->message, error);
}

/* A question has a lease too, as every errand does; the worker holds nothing for it, so it ends. */
static bool ask_question(struct call *call, const void *request, struct error *error)
{
    (void)request;
    struct lease *lease = lease_create(call->server, call->caller.user, error);
    if (lease && !call->server->devices->is_drained)
        lease->supervisor = call->server->devices;
    return pass_on(call, lease, error);
}

static bool create_workspace(struct call *call, const void *request, struct error *error)
{
    (void)request;
    struct user *user = call->caller.user;
    if (!quotas_admit_disk(call->server, user, 1, "Another model", error))
        return false;
    struct lease *lease = lease_create(call->server, user, error);
    if (lease)
        call->created = lease->id;
    return pass_on(call, lease, error);
}

static bool pass_to_worker(struct call *call, const void *request, struct error *error)
{
    size_t offset =
        protobuf_c_message_descriptor_get_field_by_name(call->method->request_type, "workspace_id")
            ->offset;
    const char *id = *(char *const *)((const char *)request + offset);
    return pass_on(call, lease_take(call->server, &call->caller, id, error), error);
}

/* A parked workspace is only files, so deleting it takes no worker and no memory. */
static bool delete_workspace(struct call *call, const void *request, struct error *error)
{
    struct server *server = call->server;
    const char *text = ((const Recurd__V1__DeleteWorkspaceRequest *)request)->workspace_id;
    struct workspace_id id;
    struct lease *lease;
    if (!lease_look_up(server, &call->caller, text, &id, &lease, error))
        return false;
    if (lease)
        return pass_on(call, lease, error);
    if (!state_delete(&server->state, id, error))
        return false;
    tmpfs_recount(server);
    call_respond(call, NULL);
    return true;
}

static bool renew_lease(struct call *call, const void *request, struct error *error)
{
    char *id = ((const Recurd__V1__RenewLeaseRequest *)request)->workspace_id;
    struct workspace_id parsed;
    struct lease *lease;
    if (!lease_look_up(call->server, &call->caller, id, &parsed, &lease, error))
        return false;
    Recurd__V1__Workspace workspace = workspace_message(call, id);
    Recurd__V1__RenewLeaseResponse response = RECURD__V1__RENEW_LEASE_RESPONSE__INIT;
    response.workspace = &workspace;
    call_respond(call, &response);
    return true;
}

const struct method workspace_methods[] = {
    {RECURD_METHOD("CreateWorkspace"), REQUEST_TYPE(create_workspace), create_workspace,
     .packet = PACKET_CREATE_WORKSPACE},
    {RECURD_METHOD("RenewLease"), REQUEST_TYPE(renew_lease), renew_lease, .is_reserved = true},
    {RECURD_METHOD("DeleteWorkspace"), REQUEST_TYPE(delete_workspace), delete_workspace,
     .packet = PACKET_DELETE_WORKSPACE, .is_reserved = true},
    {RECURD_METHOD("ListWorkspaces"), REQUEST_TYPE(list_workspaces), workspaces_list,
     .is_reserved = true},
    {RECURD_METHOD("CreateVariables"), REQUEST_TYPE(create_variables), pass_to_worker,
     .packet = PACKET_CREATE_VARIABLES},
    {RECURD_METHOD("CreateGraph"), REQUEST_TYPE(create_graph), pass_to_worker,
     .packet = PACKET_CREATE_GRAPH},
    {RECURD_METHOD("DeleteGraph"), REQUEST_TYPE(delete_graph), pass_to_worker,
     .packet = PACKET_DELETE_GRAPH},
    {RECURD_METHOD("Predict"), REQUEST_TYPE(predict), pass_to_worker, .packet = PACKET_PREDICT},
    {RECURD_METHOD("Diagnose"), REQUEST_TYPE(diagnose), ask_question, .packet = PACKET_DIAGNOSE},
    {RECURD_METHOD("EstimateMemory"), REQUEST_TYPE(estimate_memory), ask_question,
     .packet = PACKET_ESTIMATE},
    {0},
};
