/* The methods about a workspace that take one request. Those about its contents are passed to its
 * worker as they came. */
#include "base/log.h"
#include "server/rpc/models.h"
#include "server/rpc/reasons.h"
#include "server/rpc/worker_calls.h"
#include "server/workers/placement.h"
#include "server/workers/quotas.h"
#include "server/workers/workspace_scan.h"

#include <string.h>

struct forwarded_call {
    struct worker_request request;
    struct workspace_id id; /* for a response that has a Workspace */
    uint32_t model_version; /* that a Predict has found by its name */
};

static Recurd__V1__Workspace workspace_message(const struct call *call, char *id)
{
    struct server *server = call->server;
    Recurd__V1__Workspace message = RECURD__V1__WORKSPACE__INIT;
    message.id = id;
    message.owner = caller_find_owner(&call->caller, &server->users, id)->name;
    message.lease_seconds = (double)server->settings.lease_milliseconds / 1000;
    message.retention_seconds = (double)server->settings.retention_milliseconds / 1000;
    return message;
}

/* Packed messages join into one, and the worker leaves room for this field. */
static void send_with_version(struct call *call, const uint8_t *packed, size_t bytes)
{
    Recurd__V1__PredictResponse more = RECURD__V1__PREDICT_RESPONSE__INIT;
    more.model_version = ((struct forwarded_call *)call->state)->model_version;
    uint8_t *both = call->calls->message;
    bytes = LESSER(bytes, MAX_MESSAGE_BYTES - recurd__v1__predict_response__get_packed_size(&more));
    memcpy(both, packed, bytes);
    call_send(call, both, bytes + recurd__v1__predict_response__pack(&more, both + bytes));
}

static void worker_answered(void *owner, const struct error *error, const uint8_t *packed,
                            size_t bytes)
{
    struct call *call = owner;
    struct forwarded_call *forwarded = call->state;
    call->active_at = call_now(call);
    if (!error && call->method->packet == PACKET_CREATE_WORKSPACE) {
        Recurd__V1__Workspace workspace = workspace_message(call, forwarded->id.text);
        Recurd__V1__CreateWorkspaceResponse response = RECURD__V1__CREATE_WORKSPACE_RESPONSE__INIT;
        response.workspace = &workspace;
        call_send_message(call, &response);
    } else if (!error && call->method->packet == PACKET_CANCEL_WORK) {
        Recurd__V1__Workspace workspace = workspace_message(call, forwarded->id.text);
        Recurd__V1__CancelWorkResponse response = RECURD__V1__CANCEL_WORK_RESPONSE__INIT;
        response.workspace = &workspace;
        log_event(LOG_INFO, "A program's work was cancelled.", "user", workspace.owner, "workspace",
                  workspace.id, "by", call->caller.user->name, NULL);
        call_send_message(call, &response);
    } else if (!error && call->method->packet == PACKET_DIAGNOSE) {
        uint8_t *both = call->calls->message;
        bytes = LESSER(bytes, MAX_MESSAGE_BYTES - sizeof(struct diagnosis));
        memcpy(both, packed, bytes);
        call_send(call, both, bytes + pack_diagnosis(&call->server->diagnosis, both + bytes));
    } else if (!error && forwarded->model_version > 0) {
        send_with_version(call, packed, bytes);
    } else if (!error) {
        call_send(call, packed, bytes);
    }
    call_finish(call, error);
    worker_call_end(call);
}

static bool pass_on(struct call *call, struct lease *lease, struct error *error)
{
    struct packet packet = {call->method->packet,
                            .payload_bytes = (uint32_t)call->calls->message_bytes};
    ((struct forwarded_call *)call->state)->request.on_end = worker_answered;
    return lease && worker_call_start(call, lease, packet, call->calls->message, error);
}

/* A question has a lease too, as every request does; the worker holds nothing for it, so it ends.
 */
static bool ask_question(struct call *call, const void *request, struct error *error)
{
    (void)request;
    struct lease *lease = place_new_workspace(&call->server->devices, call->caller.user, error);
    if (lease && !call->server->devices.items->is_drained)
        lease->supervisor = call->server->devices.items;
    return pass_on(call, lease, error);
}

static bool create_workspace(struct call *call, const void *request, struct error *error)
{
    (void)request;
    struct user *user = call->caller.user;
    if (!quotas_admit_disk(&call->server->leases, &call->server->datasets, user, 1, "Another model",
                           error))
        return false;
    struct lease *lease = place_new_workspace(&call->server->devices, user, error);
    if (lease)
        ((struct forwarded_call *)call->state)->id = lease->id;
    return pass_on(call, lease, error);
}

static bool pass_to_worker(struct call *call, const void *request, struct error *error)
{
    size_t offset =
        protobuf_c_message_descriptor_get_field_by_name(call->method->request_type, "workspace_id")
            ->offset;
    const char *id = *(char *const *)((const char *)request + offset);
    return pass_on(call, place_named_workspace(&call->server->devices, &call->caller, id, error),
                   error);
}

/* A user's calls that name a published model all share one instance of its version. */
static bool predict(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__PredictRequest *request = message;
    if (!request->model)
        return pass_on(call, place_for_steps(call, request->workspace_id, error), error);
    if (*request->workspace_id || request->graph_id || request->sequence)
        return FAIL(error, ERROR_INVALID, "Leave out workspace_id, graph_id and sequence.",
                    "The call names a published model, and a step of a workspace too");
    struct model_version version;
    if (!model_find_named(call, request->model, &version, error))
        return false;
    ((struct forwarded_call *)call->state)->model_version = version.version;
    struct workspace_id id = instance_id(call->caller.user->number, version.key, "0000000");
    return pass_on(call, place_for_steps(call, id.text, error), error);
}

/* It can be freed even if its model can no longer be used. */
static bool delete_instance(struct call *call, const char *text, struct error *error)
{
    struct workspace_id id;
    text_copy(id.text, sizeof id.text, text);
    struct lease *lease = lease_find(&call->server->leases, id);
    if (lease)
        return pass_on(call, lease, error);
    call_respond(call, NULL);
    return true;
}

/* A parked workspace is only files, so deleting it takes no worker and no memory. */
static bool delete_workspace(struct call *call, const void *request, struct error *error)
{
    struct server *server = call->server;
    const char *text = ((const Recurd__V1__DeleteWorkspaceRequest *)request)->workspace_id;
    struct workspace_id id;
    struct lease *lease;
    if (is_instance(text) && caller_may_touch(&call->caller, owner_of(text)))
        return delete_instance(call, text, error);
    if (!lease_look_up(&server->leases, &call->caller, text, &id, &lease, error))
        return false;
    if (lease)
        return pass_on(call, lease, error);
    if (!state_delete(&server->state, id, error))
        return false;
    tmpfs_recount(&server->tmpfs);
    call_respond(call, NULL);
    return true;
}

static bool cancel_work(struct call *call, const void *message, struct error *error)
{
    const Recurd__V1__CancelWorkRequest *request = message;
    struct lease *lease = lease_find_by_ending(&call->server->leases, &call->caller, request->owner,
                                               request->workspace_id, error);
    if (!lease || !reason_check(request->reason, error))
        return false;
    struct error told;
    error_set(&told, ERROR_PRECONDITION, "The model has kept its steps so far.",
              "The work was cancelled by %s%s%s", call->caller.user->name,
              *request->reason ? ": " : "", request->reason);
    struct forwarded_call *forwarded = call->state;
    forwarded->id = lease->id;
    forwarded->request.on_end = worker_answered;
    struct packet packet = {PACKET_CANCEL_WORK, .payload_bytes = sizeof told};
    return worker_call_start(call, lease, packet, &told, error);
}

static bool renew_lease(struct call *call, const void *request, struct error *error)
{
    char *id = ((const Recurd__V1__RenewLeaseRequest *)request)->workspace_id;
    struct workspace_id parsed;
    struct lease *lease;
    if (!lease_look_up(&call->server->leases, &call->caller, id, &parsed, &lease, error))
        return false;
    Recurd__V1__Workspace workspace = workspace_message(call, id);
    Recurd__V1__RenewLeaseResponse response = RECURD__V1__RENEW_LEASE_RESPONSE__INIT;
    response.workspace = &workspace;
    call_respond(call, &response);
    return true;
}

static bool list_workspaces(struct call *call, const void *message, struct error *error)
{
    (void)error;
    struct server *server = call->server;
    struct workspace_scan scan = {&server->leases, &call->caller,
                                  .first_key =
                                      ((const Recurd__V1__ListWorkspacesRequest *)message)->page};
    scan_workspaces(&scan);
    Recurd__V1__ListedWorkspace messages[WORKSPACES_IN_A_PAGE], *pointers[WORKSPACES_IN_A_PAGE];
    Recurd__V1__ListWorkspacesResponse response = RECURD__V1__LIST_WORKSPACES_RESPONSE__INIT;
    response.workspaces = pointers;
    response.n_workspaces = LESSER(scan.count, WORKSPACES_IN_A_PAGE);
    if (scan.count > WORKSPACES_IN_A_PAGE)
        response.next_page = workspace_page_key(scan.entries[WORKSPACES_IN_A_PAGE].id);
    uint64_t retention = server->settings.retention_milliseconds;
    for (size_t i = 0; i < response.n_workspaces; i++) {
        struct workspace_entry *entry = &scan.entries[i];
        Recurd__V1__ListedWorkspace *listed = pointers[i] = &messages[i];
        recurd__v1__listed_workspace__init(listed);
        listed->id = entry->id.text;
        listed->owner = caller_find_owner(&call->caller, &server->users, entry->id.text)->name;
        listed->is_parked = entry->is_parked;
        listed->is_abandoned = entry->is_abandoned;
        listed->size_bytes = entry->bytes;
        if (retention != UINT64_MAX)
            listed->expires_at =
                wall_clock_seconds() - entry->idle_seconds + (double)retention / 1000;
    }
    call_respond(call, &response);
    return true;
}

#define FORWARDED_AS(kind)                                                                         \
    .packet = (kind), .state_bytes = sizeof(struct forwarded_call),                                \
    .cancelled = worker_call_cancelled

const struct method workspace_methods[] = {
    {RECURD_METHOD("CreateWorkspace"), REQUEST_TYPE(create_workspace), create_workspace,
     FORWARDED_AS(PACKET_CREATE_WORKSPACE)},
    {RECURD_METHOD("RenewLease"), REQUEST_TYPE(renew_lease), renew_lease, .is_reserved = true},
    {RECURD_METHOD("DeleteWorkspace"), REQUEST_TYPE(delete_workspace), delete_workspace,
     FORWARDED_AS(PACKET_DELETE_WORKSPACE), .is_reserved = true},
    {RECURD_METHOD("CancelWork"), REQUEST_TYPE(cancel_work), cancel_work,
     FORWARDED_AS(PACKET_CANCEL_WORK), .is_reserved = true},
    {RECURD_METHOD("ListWorkspaces"), REQUEST_TYPE(list_workspaces), list_workspaces,
     .is_reserved = true},
    {RECURD_METHOD("CreateVariables"), REQUEST_TYPE(create_variables), pass_to_worker,
     FORWARDED_AS(PACKET_CREATE_VARIABLES)},
    {RECURD_METHOD("CreateGraph"), REQUEST_TYPE(create_graph), pass_to_worker,
     FORWARDED_AS(PACKET_CREATE_GRAPH)},
    {RECURD_METHOD("DeleteGraph"), REQUEST_TYPE(delete_graph), pass_to_worker,
     FORWARDED_AS(PACKET_DELETE_GRAPH)},
    {RECURD_METHOD("Predict"), REQUEST_TYPE(predict), predict, FORWARDED_AS(PACKET_PREDICT)},
    {RECURD_METHOD("Diagnose"), REQUEST_TYPE(diagnose), ask_question,
     FORWARDED_AS(PACKET_DIAGNOSE)},
    {RECURD_METHOD("EstimateMemory"), REQUEST_TYPE(estimate_memory), ask_question,
     FORWARDED_AS(PACKET_ESTIMATE)},
    {0},
};
