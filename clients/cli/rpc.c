#include "cli/rpc.h"

#include "server/call.h"
#include "server/listener.h"

#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#else
#include <grpc/grpc_security.h>
#endif
#include <grpc/byte_buffer.h>
#include <grpc/support/alloc.h>
#include <stdlib.h>

#define PATIENCE_SECONDS 20

struct exchange {
    grpc_byte_buffer *request, *response;
    grpc_status_code status;
    grpc_slice details;
};

static grpc_channel *open_channel(const char *address)
{
    grpc_arg direct = {GRPC_ARG_INTEGER, "grpc.enable_http_proxy", .value.integer = 0};
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    grpc_channel *channel =
        grpc_channel_create(address, credentials, &(grpc_channel_args){1, &direct});
    grpc_channel_credentials_release(credentials);
    return channel;
}

static void run(const char *address, const char *method, struct exchange *exchange)
{
    grpc_channel *channel = open_channel(address);
    grpc_completion_queue *queue = grpc_completion_queue_create_for_pluck(NULL);
    gpr_timespec deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                         gpr_time_from_seconds(PATIENCE_SECONDS, GPR_TIMESPAN));
    grpc_call *call = grpc_channel_create_call(
        channel, NULL, 0, queue, grpc_slice_from_static_string(method), NULL, deadline, NULL);
    grpc_metadata_array headers, trailers;
    grpc_metadata_array_init(&headers);
    grpc_metadata_array_init(&trailers);
    grpc_op operations[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {exchange->request}},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&headers}},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&exchange->response}},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {&trailers, &exchange->status, &exchange->details, NULL}},
    };
    if (grpc_call_start_batch(call, operations, COUNT_OF(operations), call, NULL) == GRPC_CALL_OK)
        grpc_completion_queue_pluck(queue, call, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_metadata_array_destroy(&headers);
    grpc_metadata_array_destroy(&trailers);
    grpc_call_unref(call);
    grpc_channel_destroy(channel);
    grpc_completion_queue_destroy(queue);
}

static void explain(const char *address, const struct exchange *exchange, struct error *error)
{
    char *details = grpc_slice_to_c_string(exchange->details);
    if (exchange->status == GRPC_STATUS_UNAVAILABLE ||
        exchange->status == GRPC_STATUS_DEADLINE_EXCEEDED)
        error_set(error, ERROR_UNAVAILABLE,
                  "Start one with \"recurd serve\", or name it with --address or RECURD_ADDRESS.",
                  "No daemon answers at %s", address);
    else
        error_set(error, ERROR_INTERNAL, "Check that it is recurd, and of this release.",
                  "The server at %s answered: %s", address, details);
    gpr_free(details);
}

void *rpc_call(const char *address, const char *method, const void *request,
               const ProtobufCMessageDescriptor *response_type, struct pool *pool,
               struct error *error)
{
    static uint8_t packed[MAX_MESSAGE_BYTES];
    char usual[PATH_MAX];
    address = address ? address : getenv("RECURD_ADDRESS");
    if (!address || !*address) {
        if (!listener_default_address(usual, sizeof usual, error))
            return NULL;
        address = usual;
    }
    grpc_init();
    grpc_slice slice = pack_slice(request);
    struct exchange exchange = {grpc_raw_byte_buffer_create(&slice, 1), NULL, GRPC_STATUS_UNKNOWN,
                                grpc_empty_slice()};
    grpc_slice_unref(slice);
    run(address, method, &exchange);
    void *response = NULL;
    if (exchange.status == GRPC_STATUS_OK && exchange.response)
        response = message_unpack(response_type, packed, flatten_message(exchange.response, packed),
                                  pool, error);
    else
        explain(address, &exchange, error);
    grpc_byte_buffer_destroy(exchange.request);
    grpc_byte_buffer_destroy(exchange.response);
    grpc_slice_unref(exchange.details);
    grpc_shutdown();
    return response;
}
