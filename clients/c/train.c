/* The Train stream: credits, and data that spans messages. */
#include "base/text.h"
#include "c/exchange.h"
#include "c/fields.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct recurd_train {
    struct exchange exchange;
    recurd_receiver *receiver;
    void *context;
    uint64_t sent, credit;
};

/* Every release has these. */
static void *field_of(const void *message, const char *name)
{
    void *field = find_field(message, name);
    assert(field);
    return field;
}

/* False at the end of the call. */
static bool take(struct recurd_train *train, ProtobufCMessage *response)
{
    if (!response)
        return false;
    struct exchange *exchange = &train->exchange;
    train->credit = *(uint64_t *)field_of(response, "credit");
    text_copy(exchange->reason, sizeof exchange->reason, *(char **)field_of(response, "waiting"));
    text_make_printable(exchange->reason);
    exchange_deliver(exchange, response, train->receiver, train->context);
    return true;
}

static void receive_to_end(struct recurd_train *train)
{
    while (take(train, exchange_read(&train->exchange)))
        continue;
}

static void receive_one(struct recurd_train *train)
{
    if (!take(train, exchange_read(&train->exchange)))
        exchange_fail_as_foreign(&train->exchange, "ended the stream early");
}

static bool is_open(struct recurd_train *train, struct recurd_error **error)
{
    return exchange_check(&train->exchange, error) &&
           (train->exchange.sends_more || REFUSE(error, RECURD_FAILED_PRECONDITION, "Open another.",
                                                 "The stream has been finished"));
}

struct recurd_train *recurd_train_open(struct recurd_connection *connection,
                                       const Recurd__V1__TrainRequest *first,
                                       recurd_receiver *receiver, void *context,
                                       struct recurd_error **error)
{
    struct recurd_train *train = malloc(sizeof *train);
    if (!train) {
        failure_give(error, failure_out_of_memory());
        return NULL;
    }
    *train = (struct recurd_train){.receiver = receiver, .context = context, .sent = 1};
    exchange_prepare(&train->exchange, connection, &first->base);
    train->exchange.sends_more = true;
    take(train, exchange_open(&train->exchange, &first->base));
    if (exchange_check(&train->exchange, error))
        return train;
    recurd_train_close(train);
    return NULL;
}

/* On a link the data lies beside its message, where the worker copies it only once. */
static bool write_request(struct exchange *exchange, const Recurd__V1__TrainRequest *request)
{
    Recurd__V1__Command *command = request->commands[0];
    uint32_t *attached_bytes = exchange->link ? find_field(command, "attached_bytes") : NULL;
    if (!attached_bytes)
        return exchange_write(exchange, &request->base);
    ProtobufCBinaryData *data = field_of(command, "data"), attached = *data;
    *attached_bytes = (uint32_t)attached.len;
    data->len = 0;
    return exchange_write_attached(exchange, &request->base, attached);
}

/* protobuf-c packs each message by its own descriptor, so ours can hold one of the program's. */
static bool send_message(struct recurd_train *train, Recurd__V1__Command *command)
{
    while (!train->exchange.failure && train->sent >= train->credit)
        receive_one(train);
    Recurd__V1__TrainRequest request = RECURD__V1__TRAIN_REQUEST__INIT;
    request.n_commands = 1;
    request.commands = &command;
    train->sent++;
    if (write_request(&train->exchange, &request))
        return true;
    receive_to_end(train);
    exchange_fail_as_foreign(&train->exchange, "ended the stream early");
    return false;
}

static ProtobufCBinaryData cut(ProtobufCBinaryData *rest, size_t most_bytes)
{
    ProtobufCBinaryData piece = {LESSER(rest->len, most_bytes), rest->data};
    if (piece.len > 0)
        *rest = (ProtobufCBinaryData){rest->len - piece.len, rest->data + piece.len};
    return piece;
}

bool recurd_train_send(struct recurd_train *train, const Recurd__V1__Command *command,
                       struct recurd_error **error)
{
    if (!is_open(train, error))
        return false;
    if (!command->base.descriptor)
        return REFUSE(error, RECURD_INVALID_ARGUMENT, "Initialise it with its __INIT macro.",
                      "The command has no type");
    size_t bytes = command->base.descriptor->sizeof_message;
    void *head = malloc(bytes);
    if (!head)
        return REFUSE_OUT_OF_MEMORY(error);
    memcpy(head, command, bytes);
    ProtobufCBinaryData *data = field_of(head, "data"), rest = *data;
    data->len = 0;
    size_t head_bytes = protobuf_c_message_get_packed_size(head);
    *data = cut(&rest, MAX_PAYLOAD_BYTES - LESSER(head_bytes, MAX_PAYLOAD_BYTES));
    bool ok = send_message(train, head);
    free(head);
    while (ok && rest.len > 0) {
        Recurd__V1__Command more = RECURD__V1__COMMAND__INIT;
        more.data = cut(&rest, MAX_PAYLOAD_BYTES);
        ok = send_message(train, &more);
    }
    return exchange_check(&train->exchange, error);
}

bool recurd_train_receive(struct recurd_train *train, struct recurd_error **error)
{
    if (!is_open(train, error))
        return false;
    receive_one(train);
    return exchange_check(&train->exchange, error);
}

bool recurd_train_finish(struct recurd_train *train, struct recurd_error **error)
{
    exchange_stop_writing(&train->exchange);
    receive_to_end(train);
    return exchange_check(&train->exchange, error);
}

void recurd_train_close(struct recurd_train *train)
{
    if (train)
        exchange_close(&train->exchange, NULL);
    free(train);
}
