#include "c/exchange.h"

#include "base/text.h"
#include "c/over_grpc.h"
#include "c/over_link.h"

#include <assert.h>
#include <unistd.h>

#define FIRST_PAUSE_SECONDS 0.05
#define LONGEST_PAUSE_SECONDS 1.0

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

/* Clears the failure, unless time or patience runs out: it then says more than that would. */
static bool pause_after_failure(struct exchange *exchange, double seconds)
{
    const struct recurd_error *failure = exchange->failure;
    text_copy(exchange->reason, sizeof exchange->reason, failure->fits_later ? failure->cause : "");
    exchange->asked_at = 0;
    /* Clients that were refused together should not return together. */
    double until =
        monotonic_seconds() + seconds * (0.5 + (double)(monotonic_microseconds() % 1000) / 1000);
    do {
        double left = until - monotonic_seconds();
        usleep((useconds_t)(GREATER(LESSER(left, ASKING_SECONDS), 0) * 1e6));
        struct recurd_error *stop = exchange_ask_to_go_on(exchange);
        if (stop) {
            recurd_error_free(stop);
            return false;
        }
    } while (monotonic_seconds() < until);
    exchange->reason[0] = '\0';
    recurd_error_free(exchange->failure);
    exchange->failure = NULL;
    return true;
}

ProtobufCMessage *exchange_open(struct exchange *exchange, const ProtobufCMessage *request)
{
    exchange->started_at = exchange->asked_at = monotonic_seconds();
    double answered_at = exchange->started_at, pause = FIRST_PAUSE_SECONDS;
    while (can_send(exchange, request)) {
        bool never_sent = false;
        ProtobufCMessage *response = over_link_open(exchange, request);
        if (!response && !exchange->failure)
            response = over_grpc_open(exchange, request, &never_sent);
        if (response)
            return response;
        assert(exchange->failure);
        if (exchange->failure->fits_later)
            answered_at = monotonic_seconds();
        else if (!never_sent ||
                 monotonic_seconds() - answered_at >= exchange->connection->connect_seconds)
            break;
        if (!pause_after_failure(exchange, pause))
            break;
        pause = LESSER(2 * pause, LONGEST_PAUSE_SECONDS);
    }
    return NULL;
}

bool exchange_write(struct exchange *exchange, const ProtobufCMessage *request)
{
    if (exchange->link)
        return exchange_write_attached(exchange, request, (ProtobufCBinaryData){0});
    return can_send(exchange, request) && over_grpc_write(exchange, request);
}

bool exchange_write_attached(struct exchange *exchange, const ProtobufCMessage *request,
                             ProtobufCBinaryData attached)
{
    if (!can_send(exchange, request))
        return false;
    assert(protobuf_c_message_get_packed_size(request) + attached.len <= MAX_REQUEST_BYTES);
    return over_link_write(exchange, request, attached);
}

void exchange_stop_writing(struct exchange *exchange)
{
    if (!exchange->failure && exchange->sends_more)
        (exchange->link ? over_link_stop_writing : over_grpc_stop_writing)(exchange);
    exchange->sends_more = false;
}

ProtobufCMessage *exchange_read(struct exchange *exchange)
{
    return exchange->link ? over_link_read(exchange) : over_grpc_read(exchange);
}

void exchange_deliver(struct exchange *exchange, ProtobufCMessage *response,
                      recurd_receiver *receiver, void *context)
{
    if (receiver && !receiver(response, context))
        exchange_fail(exchange,
                      failure_new(RECURD_CANCELLED, "", "The program's receiver ended the call"));
    if (exchange->failure)
        over_link_cancel(exchange);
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
    over_grpc_cancel(exchange);
    over_link_cancel(exchange);
    if (exchange->failure)
        failure_give(error, exchange->failure);
    return !exchange->failure;
}
