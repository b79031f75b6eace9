#include "server/transport/dispatch.h"

#include "server/auth/identity.h"
#include "server/auth/tokens.h"
#include "server/transport/call_admission.h"

#include <assert.h>

#define MAX_LOGIN_MILLISECONDS 10000

const struct method *dispatch_find_method(const struct calls *calls, grpc_slice path)
{
    for (const struct method *const *table = calls->methods; *table; table++)
        for (const struct method *method = *table; method->path; method++)
            if (grpc_slice_str_cmp(path, method->path) == 0)
                return method;
    return NULL;
}

static void refuse_unknown(struct call *call)
{
    struct error error;
    grpc_slice path = call->details.method;
    error_set(&error, ERROR_UNIMPLEMENTED, "Check the name, or upgrade the daemon.",
              "recurd " RECURD_VERSION " has no method %.*s",
              (int)LESSER(GRPC_SLICE_LENGTH(path), 128), GRPC_SLICE_START_PTR(path));
    call_finish(call, &error);
}

static struct credentials credentials_of(const struct call *call)
{
    const struct connection *connection = call->connection;
    struct credentials credentials = {.unix_socket = connection->is_unix ? connection->socket : -1,
                                      .certified_name = connection->certified_name};
    for (size_t i = 0; i < call->metadata.count && !credentials.authorization; i++) {
        const grpc_metadata *header = &call->metadata.metadata[i];
        if (grpc_slice_str_cmp(header->key, "authorization") != 0)
            continue;
        credentials.authorization_bytes = GRPC_SLICE_LENGTH(header->value);
        credentials.authorization = credentials.authorization_bytes > 0
                                        ? (const char *)GRPC_SLICE_START_PTR(header->value)
                                        : "";
    }
    return credentials;
}

static void identify_and_admit(struct call *call)
{
    struct credentials credentials = credentials_of(call);
    struct error error;
    bool known = call->method->is_open_to_all ||
                 identify(call->calls->logins, &credentials, &call->caller, &error);
    call->awaits_login = call->is_working = !known && error.code == ERROR_NONE;
    if (known) {
        call->active_at = call_now(call);
        admission_enter(call);
    } else if (!call->awaits_login) {
        call_finish(call, &error);
    }
}

void dispatch_identify_waiting(struct calls *calls)
{
    for (struct call *call = calls->first; call; call = call->next) {
        if (call->awaits_login && !call->finished) {
            identify_and_admit(call);
        }
    }
}

static void call_arrived(void *owner, bool ok)
{
    struct call *call = owner;
    if (ok) {
        dispatch_accept(call->calls, call->connection);
        call->has_arrived = call->connection->has_called = true;
        call->connection->calls++;
        call->active_at = call_now(call);
        call->method = dispatch_find_method(call->calls, call->details.method);
        call_watch_for_close(call);
        if (call->method)
            identify_and_admit(call);
        else
            refuse_unknown(call);
    }
    call_release(call);
}

void dispatch_accept(struct calls *calls, struct connection *connection)
{
    struct call *call = connection->is_shut_down ? NULL : call_new(calls, connection);
    connection->needs_accept = !call;
    if (!call)
        return;
    grpc_completion_queue *queue = calls->connections->events->queue;
    call->accepted = (struct event){.handle = call_arrived, .owner = call};
    grpc_call_error result =
        grpc_server_request_call(connection->served, &call->handle, &call->details, &call->metadata,
                                 queue, queue, &call->accepted);
    assert(result == GRPC_CALL_OK);
}

bool dispatch_ticket(struct calls *calls, const char *ticket, int socket)
{
    for (struct call *call = calls->first; call; call = call->next)
        if (call->started && !call->finished && call->method->take_socket &&
            call->method->take_socket(call, ticket, socket))
            return true;
    return false;
}

void dispatch_check_callers(struct calls *calls)
{
    struct error error;
    for (struct call *call = calls->first; call; call = call->next) {
        if (call->awaits_login && call_now(call) - call->active_at >= MAX_LOGIN_MILLISECONDS) {
            error_set(&error, ERROR_UNAVAILABLE,
                      "Check the machine's name service, or use a token.",
                      "The name service has not said which user is calling within %d s",
                      MAX_LOGIN_MILLISECONDS / 1000);
            call_finish(call, &error);
        } else if (!tokens_still_hold(calls->users, &call->caller, &error)) {
            call_interrupt(call, &error);
        }
    }
}

void dispatch_shut_down(struct calls *calls)
{
    for (struct call *call = calls->first; call; call = call->next) {
        if (call->is_waiting || call->awaits_login)
            call_end_for_shutdown(call);
        else if (call->method && call->method->server_stopping)
            call->method->server_stopping(call);
    }
}
