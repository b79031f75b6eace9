/* Train: moves messages between gRPC and the stream's slots. Only the first is unpacked here. */
#include "server/rpc/models.h"
#include "server/rpc/worker_calls.h"

#include <inttypes.h>
#include <string.h>

/* A Train call's slots, and its counts of messages. */
struct stream {
    struct worker_request request;
    struct slots slots;
    uint64_t received, taken, replies_filled, replies_sent;
    uint32_t reply_bytes[REPLY_SLOTS];
    bool worker_done;
    struct error outcome;
};

static void tell_worker(struct call *call, struct packet packet)
{
    struct stream *stream = call->state;
    if (stream->request.lease)
        supervisor_tell(&stream->request, packet);
}

static void send_next(struct call *call)
{
    struct stream *stream = call->state;
    if (call->outgoing)
        return;
    if (stream->replies_sent < stream->replies_filled)
        call_send(call, slots_reply(&stream->slots, stream->replies_sent),
                  stream->reply_bytes[stream->replies_sent % REPLY_SLOTS]);
    else if (stream->worker_done)
        call_finish(call, stream->outcome.code == ERROR_NONE ? NULL : &stream->outcome);
}

static bool reply_filled(void *owner, const struct packet *packet)
{
    struct call *call = owner;
    struct stream *stream = call->state;
    if (packet->requests_taken > stream->received ||
        stream->replies_filled - stream->replies_sent >= REPLY_SLOTS)
        return false;
    stream->taken = packet->requests_taken;
    call->waits_for_memory = packet->waits;
    stream->reply_bytes[stream->replies_filled++ % REPLY_SLOTS] = packet->slot_bytes;
    send_next(call);
    return true;
}

static void reply_sent(struct call *call)
{
    struct stream *stream = call->state;
    stream->replies_sent++;
    tell_worker(call, (struct packet){.kind = PACKET_SLOT_FREED});
    send_next(call);
}

static void worker_done(void *owner, const struct error *error, const uint8_t *response,
                        size_t bytes)
{
    (void)response, (void)bytes;
    struct call *call = owner;
    struct stream *stream = call->state;
    stream->worker_done = true;
    if (error && stream->outcome.code == ERROR_NONE)
        stream->outcome = *error;
    send_next(call);
    worker_call_end(call);
}

static void cancel(struct call *call)
{
    tell_worker(call, (struct packet){.kind = PACKET_CANCEL_STREAM});
}

static void cancelled(struct call *call)
{
    worker_call_cancelled(call);
    cancel(call);
}

static void preempt(struct call *call)
{
    tell_worker(call, (struct packet){.kind = PACKET_PREEMPT_STREAM});
}

static void slot_filled(struct call *call, size_t bytes)
{
    struct stream *stream = call->state;
    stream->received++;
    lease_renew(&call->server->leases, stream->request.lease);
    tell_worker(call, (struct packet){PACKET_SLOT_FILLED, .slot_bytes = (uint32_t)bytes});
    call_receive(call);
}

static void request_received(struct call *call, grpc_byte_buffer *message)
{
    struct stream *stream = call->state;
    if (stream->worker_done)
        return;
    uint64_t credit = stream->taken + stream->slots.request_slots;
    if (!message) {
        tell_worker(call, (struct packet){.kind = PACKET_END_STREAM});
    } else if (stream->received < credit) {
        slot_filled(call,
                    flatten_message(message, slots_request(&stream->slots, stream->received)));
    } else {
        error_set(&stream->outcome, ERROR_EXHAUSTED, "Wait for TrainResponse.credit to rise.",
                  "The client sent message %" PRIu64 " with credit for %" PRIu64,
                  stream->received + 1, credit);
        cancel(call);
    }
}

static bool take_slots(struct call *call, struct error *error)
{
    struct stream *stream = call->state;
    struct stream_slots *all = &call->server->streams;
    return stream_slots_have_room(all, error) &&
           stream_slots_take(all, stream_request_slots(call), &stream->slots, error);
}

static void return_slots(struct call *call)
{
    struct stream *stream = call->state;
    stream_slots_return(&call->server->streams, &stream->slots);
}

static bool open_stream(struct call *call, const void *request, struct error *error)
{
    struct stream *stream = call->state;
    const char *id = ((const Recurd__V1__TrainRequest *)request)->workspace_id;
    const struct slots *slots = &stream->slots;
    struct lease *lease = take_slots(call, error) ? place_for_steps(call, id, error) : NULL;
    stream->request.on_slot_filled = reply_filled;
    stream->request.on_end = worker_done;
    struct packet open = {PACKET_OPEN_STREAM, .region = slots->region,
                          .request_slots = slots->request_slots};
    if (!lease || !worker_call_start(call, lease, open, NULL, error))
        return false;
    memcpy(slots_request(slots, 0), call->calls->message, call->calls->message_bytes);
    slot_filled(call, call->calls->message_bytes);
    return true;
}

const struct method train_methods[] = {
    {RECURD_METHOD("Train"), REQUEST_TYPE(train), open_stream, .stream_bytes = STREAM_BYTES,
     .state_bytes = sizeof(struct stream), .received = request_received, .sent = reply_sent,
     .cancelled = cancelled, .preempt = preempt, .destroy = return_slots},
    {0},
};
