#include "c/over_grpc.h"

#include "c/explain.h"

#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>

static gpr_timespec seconds_from_now(double seconds)
{
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_micros((int64_t)(seconds * 1e6), GPR_TIMESPAN));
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
        exchange_goes_on(exchange);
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
    grpc_byte_buffer_reader reader;
    if (!grpc_byte_buffer_reader_init(&reader, buffer)) {
        exchange_fail_as_foreign(exchange, "sent a message that cannot be read");
        return NULL;
    }
    grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
    ProtobufCMessage *response = exchange_unpack(
        exchange, (ProtobufCBinaryData){GRPC_SLICE_LENGTH(whole), GRPC_SLICE_START_PTR(whole)});
    grpc_slice_unref(whole);
    grpc_byte_buffer_reader_destroy(&reader);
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

ProtobufCMessage *over_grpc_open(struct exchange *exchange, const ProtobufCMessage *request,
                                 bool *never_sent)
{
    start_call(exchange, request);
    ProtobufCMessage *response = receive(exchange);
    if (response)
        return response;
    *never_sent = end_call(exchange);
    if (!exchange->failure)
        exchange_fail_as_foreign(exchange, "ended the call without an answer");
    return NULL;
}

bool over_grpc_write(struct exchange *exchange, const ProtobufCMessage *request)
{
    grpc_op operation;
    return exchange->call && send_with(exchange, request, &operation, 1);
}

void over_grpc_stop_writing(struct exchange *exchange)
{
    if (exchange->call)
        perform(exchange, &(grpc_op){.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}, 1);
}

ProtobufCMessage *over_grpc_read(struct exchange *exchange)
{
    if (!exchange->call || exchange->failure)
        return NULL;
    ProtobufCMessage *response = receive(exchange);
    if (!response)
        end_call(exchange);
    return response;
}

void over_grpc_cancel(struct exchange *exchange)
{
    if (exchange->call) {
        grpc_call_cancel(exchange->call, NULL);
        drop_call(exchange);
    }
}
