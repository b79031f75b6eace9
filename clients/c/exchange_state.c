#include "c/exchange_state.h"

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

struct recurd_error *exchange_ask_to_go_on(struct exchange *exchange)
{
    const struct recurd_connection *connection = exchange->connection;
    double time = monotonic_seconds();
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

bool exchange_goes_on(struct exchange *exchange)
{
    struct recurd_error *failure = exchange->failure ? NULL : exchange_ask_to_go_on(exchange);
    if (failure) {
        exchange->was_given_up = true;
        exchange_fail(exchange, failure);
    }
    return !exchange->failure;
}

ProtobufCMessage *exchange_unpack(struct exchange *exchange, ProtobufCBinaryData response)
{
    ProtobufCMessage *message =
        protobuf_c_message_unpack(exchange->response_type, NULL, response.len, response.data);
    if (!message)
        exchange_fail_as_foreign(exchange, "sent a message that cannot be unpacked");
    return message;
}
