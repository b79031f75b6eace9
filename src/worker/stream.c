#include "worker/stream.h"

#include "worker/commands.h"

#include <stdlib.h>

#define MAX_COMMANDS 1024
/* Results are held back for this long at most while steps keep coming. */
#define REPLY_INTERVAL_MICROSECONDS 50000

struct stream {
    uint64_t call;
    struct slots slots;
    uint64_t received, taken; /* messages */
    uint32_t message_bytes[MAX_REQUEST_SLOTS];
    bool ended;
    struct pool pool; /* holds `message` */
    Recurd__V1__TrainRequest *message;
    size_t next_command;
    uint64_t reported_taken, reported_sequence;
    struct runner runner;
    struct replies replies;
    struct stream *next;
};

static const struct charge stream_charge = {USE_STAGING,
                                            sizeof(struct stream) + UNPACKED_STREAM_BYTES, 0};

/* Memory goes back before the server hears of the end. `error` is NULL for success. */
static void finish(struct stream *stream, const struct error *error)
{
    struct resident *resident = stream->runner.resident;
    struct stream **link = &stream->runner.worker->streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    resident->stream = NULL;
    runner_close(&stream->runner);
    pool_clear(&stream->pool);
    slots_unmap(&stream->slots);
    resident->budget.budget.release(&resident->budget.budget, stream_charge);
    if (error)
        send_failure(stream->call, error);
    else
        send_packet((struct packet){PACKET_REPLY, .call = stream->call}, NULL);
    free(stream);
}

void stream_settle(struct stream *stream)
{
    runner_settle(&stream->runner);
}

void stream_abort(struct stream *stream, const struct error *reason)
{
    finish(stream, reason);
}

static bool open_stream(struct worker *worker, const struct packet *packet, struct error *error)
{
    struct resident *resident = resident_fetch(worker, packet->workspace, error);
    if (!resident)
        return false;
    if (resident->stream) {
        error_set(error, ERROR_ABORTED, "Use a workspace from one client at a time.",
                  "Another stream has taken over the workspace");
        stream_abort(resident->stream, error);
    }
    struct budget *budget = &resident->budget.budget;
    if (!budget->reserve(budget, stream_charge, error))
        return false;
    struct stream *stream = calloc(1, sizeof *stream);
    if (!(stream || FAIL_OUT_OF_MEMORY(error)) ||
        !slots_map(&stream->slots, SLOTS_DESCRIPTOR, packet->lane, packet->request_slots, error)) {
        free(stream);
        budget->release(budget, stream_charge);
        return false;
    }
    stream->call = packet->call;
    stream->pool.limit_bytes = UNPACKED_STREAM_BYTES;
    runner_open(&stream->runner, worker, resident);
    stream->next = worker->streams;
    worker->streams = resident->stream = stream;
    return true;
}

void stream_receive(struct worker *worker, const struct packet *packet)
{
    struct error error;
    if (packet->kind == PACKET_OPEN_STREAM) {
        if (!open_stream(worker, packet, &error))
            send_failure(packet->call, &error);
        return;
    }
    struct stream *stream = worker->streams;
    while (stream && stream->call != packet->call)
        stream = stream->next;
    /* It may have ended while the packet was on its way. */
    if (!stream)
        return;
    if (packet->kind == PACKET_SLOT_FILLED)
        stream->message_bytes[stream->received++ % MAX_REQUEST_SLOTS] = packet->slot_bytes;
    else if (packet->kind == PACKET_SLOT_FREED)
        stream->replies.freed++;
    else if (packet->kind == PACKET_END_STREAM)
        stream->ended = true;
    else
        finish(stream, NULL);
}

static bool has_news(const struct stream *stream)
{
    return stream->replies.result_count > 0 || stream->taken != stream->reported_taken ||
           stream->runner.resident->workspace->applied.sequence != stream->reported_sequence;
}

static Recurd__V1__Position position_message(struct position position)
{
    Recurd__V1__Position message = RECURD__V1__POSITION__INIT;
    message.sequence = position.sequence;
    message.step = position.step;
    return message;
}

/* False if both reply slots are still waiting for the client to read. */
static bool send_reply(struct stream *stream)
{
    if (!replies_can_send(&stream->replies))
        return false;
    const struct resident *resident = stream->runner.resident;
    Recurd__V1__Position applied = position_message(resident->workspace->applied);
    Recurd__V1__Position durable = position_message(resident->durable);
    Recurd__V1__TrainResponse response = RECURD__V1__TRAIN_RESPONSE__INIT;
    response.credit = stream->taken + stream->slots.request_slots;
    response.applied = &applied;
    response.durable = &durable;
    struct device_message device;
    if (stream->replies.sent == 0) {
        device_message_fill(&device, &stream->runner.worker->report);
        response.device = &device.device;
    }
    size_t bytes = replies_pack(&stream->replies, &response, &stream->slots);
    stream->reported_taken = stream->taken;
    stream->reported_sequence = applied.sequence;
    send_packet((struct packet){PACKET_SLOT_FILLED, .call = stream->call,
                                .requests_taken = stream->taken, .slot_bytes = (uint32_t)bytes},
                NULL);
    return true;
}

/* Unpacking copies the message, which frees its slot. */
static void take_message(struct stream *stream)
{
    struct error *failure = &stream->runner.failure;
    pool_clear(&stream->pool);
    stream->next_command = 0;
    stream->message = message_unpack(
        &recurd__v1__train_request__descriptor, slots_request(&stream->slots, stream->taken),
        stream->message_bytes[stream->taken % MAX_REQUEST_SLOTS], &stream->pool, failure);
    stream->taken++;
    if (stream->message && stream->message->n_commands > MAX_COMMANDS)
        error_set(failure, ERROR_INVALID, "Spread them over several messages.",
                  "A message holds %zu commands, and the limit is %d", stream->message->n_commands,
                  MAX_COMMANDS);
    /* The new credit goes out before the work starts, so that more data travels meanwhile. */
    send_reply(stream);
}

/* The next command with anything left in it, or NULL until more arrive. */
static Recurd__V1__Command *current_command(struct stream *stream)
{
    while (stream->runner.failure.code == ERROR_NONE) {
        if (!stream->message || stream->next_command == stream->message->n_commands) {
            if (stream->taken == stream->received)
                return NULL;
            take_message(stream);
            continue;
        }
        Recurd__V1__Command *command = stream->message->commands[stream->next_command];
        if (command->base.n_unknown_fields > 0)
            error_set(&stream->runner.failure, ERROR_UNIMPLEMENTED, "Upgrade the daemon.",
                      "A command has field %u, which this release does not know",
                      command->base.unknown_fields[0].tag);
        else if (command->action_case != RECURD__V1__COMMAND__ACTION__NOT_SET ||
                 command->data.len > 0)
            return command;
        stream->next_command++;
    }
    return NULL;
}

/* False if it can do nothing until the server sends a packet. It may free the stream. */
static bool take_turn(struct stream *stream)
{
    struct runner *runner = &stream->runner;
    for (;;) {
        switch (runner_advance(runner, current_command(stream), &stream->replies)) {
        case PROGRESS_MADE:
            break;
        case PROGRESS_STEP:
            if (monotonic_microseconds() - stream->replies.last_sent_microseconds >
                REPLY_INTERVAL_MICROSECONDS)
                send_reply(stream);
            return true;
        case PROGRESS_NEEDS_ROOM:
            if (!send_reply(stream))
                return false;
            break;
        case PROGRESS_NEEDS_DATA:
            if (has_news(stream) && !send_reply(stream))
                return false;
            if (stream->ended)
                runner_expect_complete(runner);
            if (stream->ended || runner->failure.code != ERROR_NONE)
                finish(stream, runner->failure.code != ERROR_NONE ? &runner->failure : NULL);
            return false;
        }
    }
}

bool streams_take_turns(struct worker *worker)
{
    bool busy = false;
    for (struct stream *stream = worker->streams, *next; stream; stream = next) {
        next = stream->next;
        busy |= take_turn(stream);
    }
    return busy;
}
