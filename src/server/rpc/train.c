/* Train: moves messages between gRPC and the stream's slots. Only the first is unpacked here. */
#include "server/server.h"

#include <inttypes.h>
#include <string.h>

#define STREAM_BYTES ((REPLY_SLOTS + MIN_REQUEST_SLOTS) * MAX_MESSAGE_BYTES + STREAM_BUFFER_BYTES)

static void tell_worker(struct call *call, struct packet packet)
{
    if (call->worker_request.lease)
        supervisor_tell(&call->worker_request, packet);
}

static void send_next(struct call *call)
{
    struct relay *relay = &call->relay;
    if (call->outgoing)
        return;
    if (relay->replies_sent < relay->replies_filled)
        call_send(call, slots_reply(&relay->slots, relay->replies_sent),
                  relay->reply_bytes[relay->replies_sent % REPLY_SLOTS]);
    else if (relay->worker_done)
        call_finish(call, relay->outcome.code == ERROR_NONE ? NULL : &relay->outcome);
}

static bool reply_filled(void *owner, const struct packet *packet)
{
    struct call *call = owner;
    if (packet->requests_taken > call->relay.received ||
        call->relay.replies_filled - call->relay.replies_sent >= REPLY_SLOTS)
        return false;
    call->relay.taken = packet->requests_taken;
    call->relay.waits = packet->waits;
    call->relay.reply_bytes[call->relay.replies_filled++ % REPLY_SLOTS] = packet->slot_bytes;
    send_next(call);
    return true;
}

static void reply_sent(struct call *call)
{
    call->relay.replies_sent++;
    tell_worker(call, (struct packet){.kind = PACKET_SLOT_FREED});
    send_next(call);
}

static void worker_done(void *owner, const struct error *error, const uint8_t *response,
                        size_t bytes)
{
    (void)response, (void)bytes;
    struct call *call = owner;
    call->relay.worker_done = true;
    if (error && call->relay.outcome.code == ERROR_NONE)
        call->relay.outcome = *error;
    send_next(call);
    call_release(call);
}

static void cancel(struct call *call)
{
    tell_worker(call, (struct packet){.kind = PACKET_CANCEL_STREAM});
}

static void preempt(struct call *call)
{
    tell_worker(call, (struct packet){.kind = PACKET_PREEMPT_STREAM});
}

static void slot_filled(struct call *call, size_t bytes)
{
    call->relay.received++;
    lease_renew(call->server, call->worker_request.lease);
    tell_worker(call, (struct packet){PACKET_SLOT_FILLED, .slot_bytes = (uint32_t)bytes});
    call_receive(call);
}

static void request_received(struct call *call, grpc_byte_buffer *message)
{
    struct relay *relay = &call->relay;
    if (relay->worker_done)
        return;
    uint64_t credit = relay->taken + relay->slots.request_slots;
    if (!message) {
        tell_worker(call, (struct packet){.kind = PACKET_END_STREAM});
    } else if (relay->received < credit) {
        slot_filled(call, flatten_message(message, slots_request(&relay->slots, relay->received)));
    } else {
        error_set(&relay->outcome, ERROR_EXHAUSTED, "Wait for TrainResponse.credit to rise.",
                  "The client sent message %" PRIu64 " with credit for %" PRIu64,
                  relay->received + 1, credit);
        cancel(call);
    }
}

static bool take_slots(struct call *call, struct error *error)
{
    struct server *server = call->server;
    uint32_t region = 0;
    while (region < MAX_STREAMS && server->region_taken[region])
        region++;
    if (region == MAX_STREAMS)
        return FAIL_FOR_NOW(error, "Try again when other work has ended.",
                            "The daemon has %d streams open, which is the limit", MAX_STREAMS);
    uint32_t count =
        MIN_REQUEST_SLOTS +
        admission_take_extra(call, MAX_MESSAGE_BYTES, MAX_REQUEST_SLOTS - MIN_REQUEST_SLOTS);
    if (!slots_map(&call->relay.slots, server->slots_file, region, count, error))
        return false;
    return server->region_taken[region] = true;
}

static void return_slots(struct call *call)
{
    struct slots *slots = &call->relay.slots;
    if (!slots->memory)
        return;
    slots_unmap(slots);
    slots_discard(call->server->slots_file, slots->region);
    call->server->region_taken[slots->region] = false;
}

static bool open_stream(struct call *call, const void *request, struct error *error)
{
    const char *id = ((const Recurd__V1__TrainRequest *)request)->workspace_id;
    struct server *server = call->server;
    const struct slots *slots = &call->relay.slots;
    struct lease *lease =
        take_slots(call, error) ? lease_take(server, &call->caller, id, error) : NULL;
    call->worker_request.on_slot_filled = reply_filled;
    call->worker_request.on_end = worker_done;
    struct packet open = {PACKET_OPEN_STREAM, .region = slots->region,
                          .request_slots = slots->request_slots};
    if (!lease || !call_ask_worker(call, lease, open, NULL, error))
        return false;
    memcpy(slots_request(slots, 0), server->message, server->message_bytes);
    slot_filled(call, server->message_bytes);
    return true;
}

const struct method train_methods[] = {
    {RECURD_METHOD("Train"), REQUEST_TYPE(train), open_stream, .stream_bytes = STREAM_BYTES,
     .received = request_received, .sent = reply_sent, .cancelled = cancel, .preempt = preempt,
     .destroy = return_slots},
    {0},
};
