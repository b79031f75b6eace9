/* The calls that send one request. */
#include "c/exchange.h"

#include "grpc/health/v1/health.pb-c.h"

static void *call_once(struct exchange *exchange, const ProtobufCMessage *request,
                       struct recurd_error **error)
{
    exchange->timeout_seconds = exchange->connection->timeout_seconds;
    ProtobufCMessage *response = exchange_open(exchange, request), *extra = exchange_read(exchange);
    if (extra)
        exchange_fail(exchange, failure_new(RECURD_INVALID_ARGUMENT, "Call it with recurd_watch.",
                                            "%s answers with a stream", exchange->path));
    recurd_free(extra);
    if (exchange_close(exchange, error))
        return response;
    recurd_free(response);
    return NULL;
}

void *recurd_call(struct recurd_connection *connection, const ProtobufCMessage *request,
                  struct recurd_error **error)
{
    struct exchange exchange;
    exchange_prepare(&exchange, connection, request);
    return call_once(&exchange, request, error);
}

bool recurd_check_health(struct recurd_connection *connection, struct recurd_error **error)
{
    struct exchange exchange = {
        .connection = connection,
        .path = "/grpc.health.v1.Health/Check",
        .response_type = &grpc__health__v1__health_check_response__descriptor,
        .is_anonymous = true,
    };
    Grpc__Health__V1__HealthCheckRequest request = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
    Grpc__Health__V1__HealthCheckResponse *response = call_once(&exchange, &request.base, error);
    bool ok = response && (response->status ==
                               GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING ||
                           REFUSE(error, RECURD_UNAVAILABLE,
                                  "It is shutting down, or its state directory is gone or "
                                  "read-only. See to that, and start it again.",
                                  "The daemon at %s is not serving", connection->address.text));
    recurd_free(response);
    return ok;
}

bool recurd_watch(struct recurd_connection *connection, const ProtobufCMessage *request,
                  recurd_receiver *receiver, void *context, struct recurd_error **error)
{
    struct exchange exchange;
    exchange_prepare(&exchange, connection, request);
    for (ProtobufCMessage *response = exchange_open(&exchange, request); response;
         response = exchange_read(&exchange))
        exchange_deliver(&exchange, response, receiver, context);
    return exchange_close(&exchange, error);
}
