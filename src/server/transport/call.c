#include "server/transport/call.h"

#include "server/system/shutdown.h"

#include <assert.h>
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <stdlib.h>
#include <string.h>

struct call *call_new(struct calls *calls, struct connection *connection)
{
    struct call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    *call = (struct call){.calls = calls,
                          .server = calls->server,
                          .connection = connection,
                          .trailer.value = grpc_empty_slice(),
                          .status_text = grpc_empty_slice(),
                          .references = 1,
                          .next = calls->first};
    calls->first = call;
    connection->references++;
    grpc_call_details_init(&call->details);
    grpc_metadata_array_init(&call->metadata);
    return call;
}

void call_retain(struct call *call)
{
    call->references++;
}

void call_give_back_room(struct call *call)
{
    if (call->holds_reserved)
        call->connection->receives_reserved = false;
    if (call->charged_bytes > 0)
        share_give_back(call->calls->budget, call_share(call), call->charged_bytes);
    call->holds_reserved = false;
    call->charged_bytes = 0;
    call->calls->on_room(call->calls);
}

void call_release(struct call *call)
{
    if (--call->references > 0)
        return;
    if (call->started && call->method->destroy)
        call->method->destroy(call);
    free(call->state);
    if (call->handle)
        grpc_call_unref(call->handle);
    grpc_call_details_destroy(&call->details);
    grpc_metadata_array_destroy(&call->metadata);
    /* Having finished, it is also dropped from the queue. */
    call_give_back_room(call);
    struct call **link = &call->calls->first;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    struct connection *connection = call->connection;
    connection->calls -= call->has_arrived;
    connection->active_at = call_now(call);
    free(call);
    connection_note_end_of_call(connection);
    connection_release(connection);
}

static void start_batch(struct call *call, const grpc_op *operations, size_t count,
                        struct event *event, void (*handle)(void *call, bool ok))
{
    *event = (struct event){.handle = handle, .owner = call};
    call_retain(call);
    grpc_call_error result = grpc_call_start_batch(call->handle, operations, count, event, NULL);
    assert(result == GRPC_CALL_OK);
}

/* Headers go with whatever is sent first. */
static void start_sending(struct call *call, grpc_op operation, struct event *event,
                          void (*handle)(void *call, bool ok))
{
    grpc_op operations[] = {operation, {.op = GRPC_OP_SEND_INITIAL_METADATA}};
    start_batch(call, operations, call->headers_sent ? 1 : 2, event, handle);
    call->headers_sent = true;
}

static void message_sent(void *owner, bool ok)
{
    (void)ok;
    struct call *call = owner;
    grpc_byte_buffer_destroy(call->outgoing);
    call->outgoing = NULL;
    call->active_at = call_now(call);
    if (call->method->sent)
        call->method->sent(call);
    call_release(call);
}

static void send_slice(struct call *call, grpc_slice slice)
{
    struct direct_answer *direct = call->direct;
    if (!call->finished && direct) {
        direct->response = message_unpack(direct->type, GRPC_SLICE_START_PTR(slice),
                                          GRPC_SLICE_LENGTH(slice), direct->pool, direct->error);
        call->finished = true;
    } else if (!call->finished) {
        call->active_at = call_now(call);
        call->outgoing = grpc_raw_byte_buffer_create(&slice, 1);
        grpc_op send = {.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {call->outgoing}};
        start_sending(call, send, &call->sent, message_sent);
    }
    grpc_slice_unref(slice);
}

static grpc_slice pack_slice(const void *message)
{
    grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
    return slice;
}

void call_send(struct call *call, const uint8_t *packed, size_t bytes)
{
    send_slice(call, grpc_slice_from_copied_buffer((const char *)packed, bytes));
}

void call_send_message(struct call *call, const void *message)
{
    send_slice(call, pack_slice(message));
}

static void status_sent(void *owner, bool ok)
{
    (void)ok;
    struct call *call = owner;
    grpc_slice_unref(call->trailer.value);
    grpc_slice_unref(call->status_text);
    call_release(call);
}

static void describe_failure(struct call *call, struct error error)
{
    Recurd__V1__ErrorDetail detail = RECURD__V1__ERROR_DETAIL__INIT;
    detail.statement = error.statement;
    detail.hint = error.hint;
    detail.needed_bytes = error.needed_bytes;
    detail.available_bytes = error.available_bytes;
    detail.step = error.step;
    detail.fits_later = error.fits_later;
    detail.largest_batch = error.largest_batch;
    call->trailer.key = grpc_slice_from_static_string("recurd-error-bin");
    call->trailer.value = pack_slice(&detail);
    char text[sizeof error.statement + sizeof error.hint + 2];
    snprintf(text, sizeof text, "%s.%s%s", error.statement, error.hint[0] ? " " : "", error.hint);
    call->status_text = grpc_slice_from_copied_string(text);
}

void call_finish(struct call *call, const struct error *error)
{
    if (call->finished)
        return;
    call->finished = true;
    if (call->direct && error)
        *call->direct->error = *error;
    if (call->direct)
        return;
    call->active_at = call_now(call);
    count_call(call->calls->counters, error);
    if (error)
        describe_failure(call, *error);
    grpc_op status = {.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {
                          .trailing_metadata_count = error ? 1 : 0,
                          .trailing_metadata = &call->trailer,
                          .status = error ? (grpc_status_code)error->code : GRPC_STATUS_OK,
                          .status_details = &call->status_text}};
    start_sending(call, status, &call->status_sent, status_sent);
}

void call_respond(struct call *call, const void *message)
{
    if (message)
        call_send_message(call, message);
    else
        call_send(call, NULL, 0);
    call_finish(call, NULL);
}

static void send_held_response(void *owner, const struct error *error)
{
    struct call *call = owner;
    call->holds_response = call->is_working = false;
    if (error)
        grpc_slice_unref(call->held_response);
    else
        send_slice(call, call->held_response);
    call_finish(call, error);
    call_release(call);
}

void call_respond_when_durable(struct call *call, const void *message)
{
    call->held_response = message ? pack_slice(message) : grpc_empty_slice();
    call->holds_response = call->is_working = true;
    call->sync_waiter = (struct sync_waiter){call, .on_end = send_held_response};
    call_retain(call);
    database_sync_await(call->calls->sync, &call->sync_waiter);
}

void call_interrupt(struct call *call, const struct error *reason)
{
    if (call_is_answered(call))
        return;
    call_finish(call, reason);
    if (call->started && call->method->cancelled)
        call->method->cancelled(call);
}

void call_end_for_shutdown(struct call *call)
{
    struct error reason;
    fail_as_shutting_down(&reason);
    if (!call->holds_response)
        call_finish(call, &reason);
}

void call_poll(struct call *call)
{
    struct error error;
    if (call->started && !call_is_answered(call) && call->method->poll &&
        !call->method->poll(call, &error))
        call_finish(call, &error);
}

void calls_poll(struct calls *calls)
{
    for (struct call *call = calls->first; call; call = call->next)
        call_poll(call);
}

size_t flatten_message(grpc_byte_buffer *message, uint8_t *to)
{
    grpc_byte_buffer_reader reader;
    size_t bytes = 0;
    if (!grpc_byte_buffer_reader_init(&reader, message))
        return 0;
    for (grpc_slice *slice; grpc_byte_buffer_reader_peek(&reader, &slice);) {
        size_t length = LESSER(GRPC_SLICE_LENGTH(*slice), MAX_MESSAGE_BYTES - bytes);
        if (length > 0)
            memcpy(to + bytes, GRPC_SLICE_START_PTR(*slice), length);
        bytes += length;
    }
    grpc_byte_buffer_reader_destroy(&reader);
    return bytes;
}

/* `request` is NULL if it could not be read, and `error` then says why. */
static void start_handler(struct call *call, const void *request, struct error *error)
{
    size_t state_bytes = call->method->state_bytes;
    call->state = request && state_bytes > 0 ? calloc(1, state_bytes) : NULL;
    call->started = request && (call->state || state_bytes == 0);
    if (request && !call->started)
        (void)FAIL_OUT_OF_MEMORY(error);
    if (!call->started || !call->method->start(call, request, error))
        call_finish(call, error);
}

bool call_directly(struct calls *calls, const struct method *method, struct caller caller,
                   const void *request, struct direct_answer *answer)
{
    struct call call = {calls, calls->server, .method = method, .caller = caller, .direct = answer};
    struct error error;
    start_handler(&call, request, &error);
    assert(call.finished && !method->destroy);
    free(call.state);
    return answer->response != NULL;
}

static void start_method(struct call *call, grpc_byte_buffer *message)
{
    struct error error;
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    uint8_t *packed = call->calls->message;
    size_t bytes = call->calls->message_bytes = message ? flatten_message(message, packed) : 0;
    void *request = NULL;
    if (message)
        request = message_unpack(call->method->request_type, packed, bytes, &pool, &error);
    else
        error_set(&error, ERROR_INVALID, "Send one message of at most 512 KiB.",
                  "The call ended before its first message");
    start_handler(call, request, &error);
    pool_clear(&pool);
}

static void message_received(void *owner, bool ok)
{
    struct call *call = owner;
    grpc_byte_buffer *message = call->incoming;
    call->incoming = NULL;
    call->active_at = call_now(call);
    if (ok && !call->finished && !call->started)
        start_method(call, message);
    else if (ok && !call->finished)
        call->method->received(call, message);
    grpc_byte_buffer_destroy(message);
    if (call->holds_reserved)
        call_give_back_room(call);
    call_release(call);
}

void call_receive(struct call *call)
{
    grpc_op receive = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->incoming}};
    start_batch(call, &receive, 1, &call->received, message_received);
}

static void call_closed(void *owner, bool ok)
{
    (void)ok;
    struct call *call = owner;
    call->finished = true;
    if (call->started && call->method->cancelled)
        call->method->cancelled(call);
    call_release(call);
}

void call_watch_for_close(struct call *call)
{
    grpc_op close = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server = {&call->was_cancelled}};
    start_batch(call, &close, 1, &call->closed, call_closed);
}
