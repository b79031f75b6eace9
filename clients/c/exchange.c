#include "c/exchange.h"

#include "base/text.h"
#include "c/explain.h"

#include <assert.h>
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <string.h>

#define ASKING_SECONDS 0.1
#define FIRST_PAUSE_SECONDS 0.05
#define LONGEST_PAUSE_SECONDS 1.0

static double now(void)
{
    return (double)monotonic_microseconds() / 1e6;
}

static gpr_timespec seconds_from_now(double seconds)
{
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_micros((int64_t)(seconds * 1e6), GPR_TIMESPAN));
}

void recurd_free(void *response)
{
    protobuf_c_message_free_unpacked(response, NULL);
}

void exchange_prepare(struct exchange *exchange, const struct recurd_connection *connection,
                      const ProtobufCMessage *request)
{
    *exchange = (struct exchange){.connection = connection};
    const ProtobufCServiceDescriptor *service = connection->service;
    for (unsigned i = 0; i < service->n_methods; i++) {
        if (service->methods[i].input == request->descriptor) {
            exchange->response_type = service->methods[i].output;
            text_append(exchange->path, sizeof exchange->path, "/%s/%s", service->name,
                        service->methods[i].name);
            return;
        }
    }
    exchange->failure = failure_new(
        RECURD_INVALID_ARGUMENT, "Pass a request that was initialised with its __INIT macro.",
        "No method takes a %s",
        request->descriptor ? request->descriptor->name : "message with no type");
}

void exchange_fail(struct exchange *exchange, struct recurd_error *failure)
{
    failure_give(&exchange->failure, failure);
    if (exchange->call)
        grpc_call_cancel(exchange->call, NULL);
}

void exchange_fail_as_foreign(struct exchange *exchange, const char *what)
{
    exchange_fail(exchange,
                  failure_new(RECURD_INTERNAL, "Check that it is a recurd daemon.",
                              "The server at %s %s", exchange->connection->address.text, what));
}

/* NULL to go on, or else why not. */
static struct recurd_error *ask_to_go_on(struct exchange *exchange)
{
    const struct recurd_connection *connection = exchange->connection;
    double time = now();
    if (exchange->timeout_seconds > 0 && time - exchange->started_at >= exchange->timeout_seconds)
        return failure_new(RECURD_DEADLINE_EXCEEDED,
                           "Check the address and the daemon's log, or allow more time.",
                           "The daemon at %s did not answer within %g s", connection->address.text,
                           exchange->timeout_seconds);
    if (!connection->keep_waiting || time - exchange->asked_at < ASKING_SECONDS)
        return NULL;
    exchange->asked_at = time;
    if (connection->keep_waiting(*exchange->reason ? exchange->reason : NULL, connection->context))
        return NULL;
    return failure_new(RECURD_CANCELLED, "", "The program stopped waiting for the daemon");
}

/* A call that is given up is cancelled, so its operations always complete. */
static bool perform(struct exchange *exchange, const grpc_op *operations, size_t count)
{
    if (grpc_call_start_batch(exchange->call, operations, count, exchange, NULL) != GRPC_CALL_OK) {
        exchange_fail(exchange, failure_new(RECURD_INTERNAL, "Report this as a bug in librecurd.",
                                            "gRPC refused an operation of %s", exchange->path));
        return false;
    }
    grpc_event event;
    do {
        struct recurd_error *failure = exchange->failure ? NULL : ask_to_go_on(exchange);
        if (failure)
            exchange_fail(exchange, failure);
        event = grpc_completion_queue_pluck(exchange->queue, exchange,
                                            seconds_from_now(ASKING_SECONDS), NULL);
    } while (event.type == GRPC_QUEUE_TIMEOUT);
    return event.success && !exchange->failure;
}

static void drop_call(struct exchange *exchange)
{
    grpc_call_unref(exchange->call);
    grpc_completion_queue_destroy(exchange->queue);
    grpc_metadata_array_destroy(&exchange->headers);
    exchange->call = NULL;
}

/* Returns whether the call never reached a daemon. */
static bool end_call(struct exchange *exchange)
{
    struct call_status received = {.status = GRPC_STATUS_UNKNOWN, .details = grpc_empty_slice()};
    grpc_metadata_array_init(&received.trailers);
    grpc_op operation = {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                         .data.recv_status_on_client = {&received.trailers, &received.status,
                                                        &received.details, NULL}};
    perform(exchange, &operation, 1);
    bool never_sent = false;
    if (!exchange->failure && received.status != GRPC_STATUS_OK)
        exchange->failure = explain_status(exchange->connection, &received, &never_sent);
    grpc_metadata_array_destroy(&received.trailers);
    grpc_slice_unref(received.details);
    drop_call(exchange);
    return never_sent;
}

/* The first of `operations` is left for the request. */
static bool send_with(struct exchange *exchange, const ProtobufCMessage *request,
                      grpc_op *operations, size_t count)
{
    grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(request));
    protobuf_c_message_pack(request, GRPC_SLICE_START_PTR(slice));
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&slice, 1);
    operations[0] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {buffer}};
    bool ok = perform(exchange, operations, count);
    grpc_byte_buffer_destroy(buffer);
    grpc_slice_unref(slice);
    return ok;
}

/* Asked for each call, since one that sends no token may go anywhere. */
static bool would_expose_token(const struct exchange *exchange)
{
    const struct recurd_connection *connection = exchange->connection;
    return *connection->authorization && !exchange->is_anonymous && !connection->uses_tls &&
           !connection->address.is_local && !connection->address.is_insecure;
}

static bool can_send(struct exchange *exchange, const ProtobufCMessage *request)
{
    if (exchange->failure)
        return false;
    if (would_expose_token(exchange))
        exchange_fail(
            exchange,
            failure_new(RECURD_PERMISSION_DENIED,
                        "Name the daemon's certificate in RECURD_CA, or use an SSH tunnel. On a "
                        "network that you trust, write the address as " INSECURE_SCHEME
                        "HOST:PORT.",
                        "The token was not sent to %s: without TLS, the network could read it",
                        exchange->connection->address.text));
    size_t bytes = protobuf_c_message_get_packed_size(request);
    if (bytes > MAX_REQUEST_BYTES)
        exchange_fail(exchange,
                      failure_new(RECURD_RESOURCE_EXHAUSTED,
                                  "Make it smaller. Data of any size can go on the Train stream.",
                                  "A %s of %zu bytes is beyond the limit of %zu",
                                  request->descriptor->short_name, bytes, MAX_REQUEST_BYTES));
    return !exchange->failure;
}

static void start_call(struct exchange *exchange, const ProtobufCMessage *request)
{
    const struct recurd_connection *connection = exchange->connection;
    grpc_slice path = grpc_slice_from_copied_string(exchange->path);
    exchange->queue = grpc_completion_queue_create_for_pluck(NULL);
    exchange->call = grpc_channel_create_call(connection->channel, NULL, 0, exchange->queue, path,
                                              NULL, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_slice_unref(path);
    grpc_metadata_array_init(&exchange->headers);
    exchange->has_headers = false;
    grpc_metadata header = {.key = grpc_slice_from_static_string("authorization"),
                            .value = grpc_slice_from_copied_string(connection->authorization)};
    bool has_token = *connection->authorization && !exchange->is_anonymous;
    grpc_op operations[] = {
        [1] = {.op = GRPC_OP_SEND_INITIAL_METADATA,
               .data.send_initial_metadata = {.count = has_token, .metadata = &header}},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
    };
    send_with(exchange, request, operations, COUNT_OF(operations) - exchange->sends_more);
    grpc_slice_unref(header.value);
}

static ProtobufCMessage *unpack(struct exchange *exchange, grpc_byte_buffer *buffer)
{
    ProtobufCMessage *response = NULL;
    grpc_byte_buffer_reader reader;
    if (grpc_byte_buffer_reader_init(&reader, buffer)) {
        grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
        response = protobuf_c_message_unpack(exchange->response_type, NULL,
                                             GRPC_SLICE_LENGTH(whole), GRPC_SLICE_START_PTR(whole));
        grpc_slice_unref(whole);
        grpc_byte_buffer_reader_destroy(&reader);
    }
    if (!response)
        exchange_fail_as_foreign(exchange, "sent a message that cannot be unpacked");
    return response;
}

static ProtobufCMessage *receive(struct exchange *exchange)
{
    grpc_byte_buffer *buffer = NULL;
    grpc_op operations[] = {
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&buffer}},
        {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&exchange->headers}},
    };
    perform(exchange, operations, COUNT_OF(operations) - exchange->has_headers);
    exchange->has_headers = true;
    ProtobufCMessage *response = buffer && !exchange->failure ? unpack(exchange, buffer) : NULL;
    grpc_byte_buffer_destroy(buffer);
    return response;
}

/* Clears the failure, unless time or patience runs out: it then says more than that would. */
static bool pause_after_failure(struct exchange *exchange, double seconds)
{
    const struct recurd_error *failure = exchange->failure;
    text_copy(exchange->reason, sizeof exchange->reason, failure->fits_later ? failure->cause : "");
    exchange->asked_at = 0;
    /* Clients that were refused together should not return together. */
    double until = now() + seconds * (0.5 + (double)(monotonic_microseconds() % 1000) / 1000);
    do {
        double left = until - now();
        gpr_sleep_until(seconds_from_now(LESSER(left, ASKING_SECONDS)));
        struct recurd_error *stop = ask_to_go_on(exchange);
        if (stop) {
            recurd_error_free(stop);
            return false;
        }
    } while (now() < until);
    exchange->reason[0] = '\0';
    recurd_error_free(exchange->failure);
    exchange->failure = NULL;
    return true;
}

ProtobufCMessage *exchange_open(struct exchange *exchange, const ProtobufCMessage *request)
{
    exchange->started_at = exchange->asked_at = now();
    double answered_at = exchange->started_at, pause = FIRST_PAUSE_SECONDS;
    while (can_send(exchange, request)) {
        start_call(exchange, request);
        ProtobufCMessage *response = receive(exchange);
        if (response)
            return response;
        bool never_sent = end_call(exchange);
        if (!exchange->failure)
            exchange_fail_as_foreign(exchange, "ended the call without an answer");
        assert(exchange->failure);
        if (exchange->failure->fits_later)
            answered_at = now();
        else if (!never_sent || now() - answered_at >= exchange->connection->connect_seconds)
            break;
        if (!pause_after_failure(exchange, pause))
            break;
        pause = LESSER(2 * pause, LONGEST_PAUSE_SECONDS);
    }
    return NULL;
}

bool exchange_write(struct exchange *exchange, const ProtobufCMessage *request)
{
    grpc_op operation;
    return exchange->call && can_send(exchange, request) &&
           send_with(exchange, request, &operation, 1);
}

void exchange_stop_writing(struct exchange *exchange)
{
    if (exchange->call && !exchange->failure && exchange->sends_more)
        perform(exchange, &(grpc_op){.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}, 1);
    exchange->sends_more = false;
}

ProtobufCMessage *exchange_read(struct exchange *exchange)
{
    if (!exchange->call || exchange->failure)
        return NULL;
    ProtobufCMessage *response = receive(exchange);
    if (!response)
        end_call(exchange);
    return response;
}

void exchange_deliver(struct exchange *exchange, ProtobufCMessage *response,
                      recurd_receiver *receiver, void *context)
{
    if (receiver && !receiver(response, context))
        exchange_fail(exchange,
                      failure_new(RECURD_CANCELLED, "", "The program's receiver ended the call"));
    recurd_free(response);
}

bool exchange_check(const struct exchange *exchange, struct recurd_error **error)
{
    if (exchange->failure)
        failure_give(error, failure_copy(exchange->failure));
    return !exchange->failure;
}

bool exchange_close(struct exchange *exchange, struct recurd_error **error)
{
    if (exchange->call) {
        grpc_call_cancel(exchange->call, NULL);
        drop_call(exchange);
    }
    if (exchange->failure)
        failure_give(error, exchange->failure);
    return !exchange->failure;
}
