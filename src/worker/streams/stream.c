#include "worker/streams/stream.h"

#include "worker/data/datasets.h"
#include "worker/decode.h"
#include "worker/device.h"
#include "worker/scheduling/fair_shares.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"
#include "worker/streams/commands.h"
#include "worker/streams/replies.h"
#include "worker/streams/result_replay.h"
#include "worker/streams/runner.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/streams/training_stats.h"
#include "worker/workspaces/autosave.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/loading.h"
#include "worker/workspaces/saves.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COMMANDS 1024
/* Results are held back for this long at most while steps keep coming. */
#define REPLY_INTERVAL_MICROSECONDS 50000
/* How long a preempted stream waits for its client to read the next reply. */
#define UNREAD_MICROSECONDS 3000000

/* While it waits for memory a stream has no runner, and its workspace can be parked. */
struct stream {
    struct task task; /* first, so that its function can find the stream */
    struct worker *worker;
    struct workspace_id id;
    uint64_t call;
    struct stream_client *client; /* NULL if its messages go through the server */
    struct slots slots;
    uint64_t received, taken; /* messages */
    bool keeps_slot;          /* of the last that was taken, for its attached data */
    uint32_t message_bytes[MAX_REQUEST_SLOTS];
    bool ended;
    bool is_cancelled; /* it ends when its steps have */
    uint64_t keep_results_from;
    bool recovers_results, has_sent_notice, has_sent_position;
    struct pool pool; /* holds `message` */
    Recurd__V1__TrainRequest *message;
    size_t next_command;
    uint64_t reported_taken, reported_sequence;
    bool running;
    bool awaits_command;      /* to learn whether it can do without the device */
    struct error why_waiting; /* until the client has been told */
    uint64_t tried_at;        /* the scheduler's `room_version` */
    struct held_datasets datasets;
    struct runner runner;
    struct stream *next;
    struct replies replies; /* last, since its buffers stay untouched until they are needed */
};

_Static_assert(sizeof(struct stream) + UNPACKED_STREAM_BYTES <= STREAM_BUFFER_BYTES,
               "the server enters this much on the ledger for a stream");

static void start_replay_buffer(struct stream *stream)
{
    struct replay_buffer *replay = &stream->runner.loaded->workspace->replay_buffer;
    stream->replies.recovered = stream->recovers_results ? replay : NULL;
    if (stream->keep_results_from == 0)
        return;
    stream->replies.replay = replay;
    replay_buffer_open(replay, stream->keep_results_from);
}

/* Steps in flight are applied though nobody is listening, so their results are kept too. */
static void stop_replay_buffer(struct stream *stream)
{
    struct replies *replies = &stream->replies;
    replies->recovered = NULL;
    if (!replies->replay)
        return;
    if (stream->runner.failure.code == ERROR_NONE)
        stream->runner.failure.code = ERROR_CANCELLED;
    enum progress progress;
    do {
        progress = runner_advance(&stream->runner, NULL, replies);
        replies_clear(replies);
    } while (progress != PROGRESS_NEEDS_DATA);
    replay_buffer_close(replies->replay);
    replies->replay = NULL;
}

static void stop_running(struct stream *stream)
{
    if (!stream->running)
        return;
    stop_replay_buffer(stream);
    runner_close(&stream->runner);
    stream->runner.loaded->runner = stream->task.runner = NULL;
    loaded_workspace_note_use(stream->worker, stream->runner.loaded);
    stream->running = false;
}

/* Memory goes back before the server hears of the end. `error` is NULL for success. */
static void finish(struct stream *stream, const struct error *error)
{
    struct worker *worker = stream->worker;
    struct stream **link = &worker->streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    scheduler_remove(&worker->scheduler, &stream->task);
    stop_running(stream);
    pool_clear(&stream->pool);
    datasets_let_go(&stream->datasets);
    if (stream->client) {
        stream->client->on_end(stream->client, error);
        free(stream);
        return;
    }
    slots_unmap(&stream->slots);
    if (error)
        fail_call(worker, stream->call, error);
    else
        send_packet((struct packet){PACKET_REPLY, .call = stream->call}, NULL);
    free(stream);
    malloc_trim(0);
}

static bool take_turn(struct task *task);

static bool open_stream(struct worker *worker, const struct packet *packet,
                        struct stream_client *client, struct error *error)
{
    error_set(error, ERROR_ABORTED, "Use a workspace from one client at a time.",
              "Another stream has taken over the workspace");
    error->fits_later = true;
    streams_abort(worker, &packet->workspace, error);
    struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        return FAIL_OUT_OF_MEMORY(error);
    memset(stream, 0, offsetof(struct stream, replies.results));
    stream->client = client;
    if (client) {
        stream->slots = *client->slots;
    } else if (!slots_map(&stream->slots, SLOTS_DESCRIPTOR, packet->region, packet->request_slots,
                          error)) {
        free(stream);
        return false;
    }
    stream->worker = worker;
    stream->id = packet->workspace;
    stream->call = packet->call;
    stream->pool.limit_bytes = UNPACKED_STREAM_BYTES;
    stream->tried_at = UINT64_MAX;
    stream->replies.opened_microseconds = monotonic_microseconds();
    struct stream **end = &worker->streams;
    while (*end)
        end = &(*end)->next;
    *end = stream;
    stream->task.take_turn = take_turn;
    scheduler_add(&worker->scheduler, &stream->task, owner_of(stream->id.text));
    return true;
}

bool stream_open_for(struct worker *worker, struct workspace_id id, uint64_t call,
                     struct stream_client *client, struct error *error)
{
    return open_stream(worker, &(struct packet){.call = call, .workspace = id}, client, error);
}

/* Unpacking reads a message twice, so it must not change meanwhile. No call is being answered, and
 * the buffer for requests is free. */
static Recurd__V1__TrainRequest *unpack(struct stream *stream, uint64_t number, struct error *error)
{
    const uint8_t *packed = slots_request(&stream->slots, number);
    size_t bytes = stream->message_bytes[number % MAX_REQUEST_SLOTS];
    if (stream->client)
        packed = memcpy(stream->worker->request, packed, bytes);
    return message_unpack(&recurd__v1__train_request__descriptor, packed, bytes, &stream->pool,
                          error);
}

/* They are held from the start, even if the stream then has to wait. */
static bool hold_datasets(struct stream *stream, struct error *error)
{
    const Recurd__V1__TrainRequest *first = unpack(stream, 0, error);
    bool ok = first && datasets_hold(&stream->datasets, stream->worker->settings.dataset_directory,
                                     owner_of(stream->id.text), first->dataset_ids,
                                     first->n_dataset_ids, error);
    stream->keep_results_from = ok ? first->keep_results_from : 0;
    stream->recovers_results = ok && first->recover_results;
    pool_clear(&stream->pool);
    return ok;
}

static void note_message(struct stream *stream, uint32_t bytes)
{
    struct error error;
    stream->message_bytes[stream->received++ % MAX_REQUEST_SLOTS] = bytes;
    if (stream->received == 1 && !hold_datasets(stream, &error))
        finish(stream, &error);
}

void stream_receive(struct worker *worker, const struct packet *packet)
{
    struct error error;
    if (packet->kind == PACKET_OPEN_STREAM) {
        if (!open_stream(worker, packet, NULL, &error))
            send_failure(packet->call, &error);
        return;
    }
    struct stream *stream = worker->streams;
    while (stream && stream->call != packet->call)
        stream = stream->next;
    /* It may have ended while the packet was on its way. */
    if (!stream)
        return;
    scheduler_wake(&worker->scheduler, &stream->task);
    if (stream->awaits_command)
        stream->tried_at = UINT64_MAX;
    if (packet->kind == PACKET_SLOT_FILLED)
        note_message(stream, packet->slot_bytes);
    else if (packet->kind == PACKET_SLOT_FREED)
        stream->replies.freed++;
    else if (packet->kind == PACKET_END_STREAM)
        stream->ended = true;
    else if (packet->kind == PACKET_PREEMPT_STREAM)
        scheduler_preempt(&worker->scheduler, &stream->task);
    else if (stream->running && runner_poll(&stream->runner).is_running)
        stream->is_cancelled = true;
    else
        finish(stream, NULL);
}

static uint64_t slots_freed(const struct stream *stream)
{
    return stream->taken - stream->keeps_slot;
}

static bool has_event(const struct stream *stream)
{
    return stream->replies.result_count > 0 || slots_freed(stream) != stream->reported_taken ||
           stream->runner.loaded->workspace->applied.sequence != stream->reported_sequence;
}

static void add_stats(struct stream *stream, Recurd__V1__TrainResponse *response,
                      Recurd__V1__TimeSpent *spent)
{
    struct stats_collector *stats = &stream->runner.loaded->stats;
    if (stats->has_unsent_fallback) {
        response->notice = stats->fallback;
        stats->has_unsent_fallback = false;
    } else if (!stream->has_sent_notice && *stats->unreported.notice) {
        response->notice = stats->unreported.notice;
        stream->has_sent_notice = true;
    }
    if (!stats->has_begun)
        return;
    stats_collect(&stream->runner);
    *spent = encode_time_spent(&stats->total);
    response->spent = spent;
}

/* False if both reply slots are still waiting for the client to read. */
static bool send_reply(struct stream *stream)
{
    if (!replies_can_send(&stream->replies))
        return false;
    Recurd__V1__TrainResponse response = RECURD__V1__TRAIN_RESPONSE__INIT;
    Recurd__V1__Position applied, durable;
    Recurd__V1__TimeSpent spent;
    response.credit = slots_freed(stream) + stream->slots.request_slots;
    if (stream->running) {
        applied = encode_position(stream->runner.loaded->workspace->applied);
        durable = encode_position(stream->runner.loaded->saved.applied);
        response.applied = &applied;
        response.durable = &durable;
        stream->reported_sequence = applied.sequence;
        stream->has_sent_position = true;
        add_stats(stream, &response, &spent);
    } else {
        response.waiting = stream->why_waiting.statement;
    }
    struct device_message device;
    if (stream->replies.sent == 0) {
        device_message_fill(&device, &stream->worker->report);
        response.device = &device.device;
    }
    size_t bytes = replies_pack(&stream->replies, &response, &stream->slots);
    stream->reported_taken = slots_freed(stream);
    struct packet packet = {PACKET_SLOT_FILLED, .call = stream->call,
                            .requests_taken = stream->reported_taken, .slot_bytes = (uint32_t)bytes,
                            .waits = !stream->running};
    if (stream->client)
        stream->client->on_reply(stream->client, &packet);
    else
        send_packet(packet, NULL);
    return true;
}

/* As many as the reply slots can take. False if some are left. */
static bool send_last_results(struct stream *stream, const struct error *reason)
{
    stream->runner.failure = *reason;
    for (;;) {
        enum progress progress = runner_advance(&stream->runner, NULL, &stream->replies);
        if (progress != PROGRESS_MADE && (!has_event(stream) || !send_reply(stream)))
            return stream->replies.result_count == 0;
    }
}

void streams_abort(struct worker *worker, const struct workspace_id *id, const struct error *reason)
{
    for (struct stream *stream = worker->streams, *next; stream; stream = next) {
        next = stream->next;
        if (id && strcmp(stream->id.text, id->text) != 0)
            continue;
        if (stream->running && !stream->is_cancelled)
            send_last_results(stream, reason);
        finish(stream, stream->is_cancelled ? NULL : reason);
    }
}

bool stream_is_waiting(const struct worker *worker, struct workspace_id id)
{
    for (const struct stream *stream = worker->streams; stream; stream = stream->next)
        if (!stream->running && strcmp(stream->id.text, id.text) == 0)
            return true;
    return false;
}

/* Points the commands at their data in the slot, from where it is copied once and never read in
 * place. */
static bool find_attached_data(struct stream *stream, struct error *error)
{
    uint8_t *slot = slots_request(&stream->slots, stream->taken);
    size_t offset = stream->message_bytes[stream->taken % MAX_REQUEST_SLOTS];
    for (size_t i = 0; i < stream->message->n_commands; i++) {
        Recurd__V1__Command *command = stream->message->commands[i];
        if (command->attached_bytes == 0)
            continue;
        if (!stream->client || command->data.len > 0 ||
            command->attached_bytes > MAX_MESSAGE_BYTES - offset)
            return FAIL(error, ERROR_INVALID, "Put the command's data in its field \"data\".",
                        "Data can be attached only on a link, in place of \"data\" and within the "
                        "message's slot");
        command->data = (ProtobufCBinaryData){command->attached_bytes, slot + offset};
        offset += command->attached_bytes;
        stream->keeps_slot = true;
    }
    return true;
}

/* Unpacking copies the message, which frees its slot unless data is attached. */
static void take_message(struct stream *stream)
{
    struct error *failure = &stream->runner.failure;
    pool_clear(&stream->pool);
    stream->next_command = 0;
    stream->message = unpack(stream, stream->taken, failure);
    if (stream->message && stream->message->n_commands > MAX_COMMANDS)
        error_set(failure, ERROR_INVALID, "Spread them over several messages.",
                  "A message holds %zu commands, and the limit is %d", stream->message->n_commands,
                  MAX_COMMANDS);
    else if (stream->message)
        find_attached_data(stream, failure);
    stream->taken++;
    /* The new credit goes out before the work starts, so that more data travels meanwhile. A client
     * with most of its credit left can wait for the results, and is spared a response. */
    bool has_plenty = stream->received - stream->reported_taken < stream->slots.request_slots / 2;
    if (stream->running && !has_plenty)
        send_reply(stream);
}

/* The next command with anything left in it, or NULL until more arrive. */
static Recurd__V1__Command *current_command(struct stream *stream)
{
    while (stream->runner.failure.code == ERROR_NONE) {
        if (!stream->message || stream->next_command == stream->message->n_commands) {
            stream->keeps_slot = false;
            if (stream->taken == stream->received)
                return NULL;
            take_message(stream);
            continue;
        }
        Recurd__V1__Command *command = stream->message->commands[stream->next_command];
        if (command->action_case != RECURD__V1__COMMAND__ACTION__NOT_SET || command->data.len > 0)
            return command;
        stream->next_command++;
    }
    return NULL;
}

static bool any_is_running(const struct worker *worker)
{
    for (const struct task *task = worker->scheduler.tasks; task; task = task->next)
        if (task->runner)
            return true;
    return worker->saves.first || claims_keep_room(&worker->claims);
}

/* Waits if the failure allows it, and otherwise ends the stream. */
static void give_up(struct stream *stream, struct error failure)
{
    if (failure.code == ERROR_INTERNAL && stream->running)
        error_prefix(&failure, "After training step %" PRIu64,
                     stream->runner.loaded->workspace->applied.step);
    if (!failure.fits_later) {
        finish(stream, &failure);
        return;
    }
    stop_running(stream);
    claims_make(stream->worker, owner_of(stream->id.text), false, &failure);
    stream->why_waiting = failure;
    stream->tried_at = stream->worker->scheduler.room_version;
    scheduler_wake_all(&stream->worker->scheduler);
}

/* The memory that has come free is offered to those that wait in the order of their coming. */
static struct stream *first_in_line(struct stream *last)
{
    struct stream *at = last->worker->streams;
    while (at != last && (at->running || at->received == 0 ||
                          at->tried_at == last->worker->scheduler.room_version))
        at = at->next;
    return at;
}

/* Reading and writing variables need not wait for room on the device. */
static struct loaded_workspace *fetch_workspace(struct stream *stream, struct error *error)
{
    struct worker *worker = stream->worker;
    struct loaded_workspace *loaded = loaded_workspace_find(worker, stream->id);
    stream->runner.failure.code = ERROR_NONE;
    stream->awaits_command = false;
    if (!loaded || !loaded->disk) {
        loaded = loaded_workspace_fetch(worker, stream->id, false, error);
        if (loaded || !error->fits_later)
            return loaded;
    }
    const Recurd__V1__Command *command = current_command(stream);
    if (stream->runner.failure.code != ERROR_NONE) {
        *error = stream->runner.failure;
        return NULL;
    }
    bool computes = command && command_computes(command);
    if (loaded)
        return loaded_workspace_fetch(worker, stream->id, computes, error);
    stream->awaits_command = !command && !stream->ended;
    if (computes || stream->awaits_command)
        return NULL;
    return loaded_workspace_fetch_to_disk(worker, stream->id, error);
}

/* A waiting stream tries again once another has ended, or when none is running. False if
 * it did not try. */
static bool try_to_run(struct stream *stream)
{
    struct worker *worker = stream->worker;
    if (stream->why_waiting.code != ERROR_NONE && send_reply(stream))
        stream->why_waiting.code = ERROR_NONE;
    if (stream->received == 0 ||
        (stream->tried_at == worker->scheduler.room_version && any_is_running(worker)))
        return false;
    stream = first_in_line(stream);
    scheduler_wake(&worker->scheduler, &stream->task);
    struct error error;
    struct loaded_workspace *loaded = fetch_workspace(stream, &error);
    if (!loaded) {
        give_up(stream, error);
        return true;
    }
    runner_open(&stream->runner, worker, &stream->task, loaded, &stream->datasets);
    loaded->runner = stream->task.runner = &stream->runner;
    stream->running = true;
    start_replay_buffer(stream);
    return true;
}

/* A ping wakes it now and then, so the server also hears of a long wait. */
static bool fall_asleep(struct stream *stream)
{
    stats_report_if_due(&stream->runner);
    return false;
}

static bool move_to_device(struct stream *stream)
{
    if (has_event(stream) && !send_reply(stream))
        return false;
    stop_running(stream);
    stream->tried_at = UINT64_MAX;
    return true;
}

/* False if it can do nothing until the server sends a packet. It may free the stream. */
static bool run_one_step(struct stream *stream)
{
    struct runner *runner = &stream->runner;
    if (!datasets_are_verified(&stream->datasets) && runner->failure.code == ERROR_NONE) {
        datasets_verify_more(&stream->datasets, stream->worker->response, &runner->failure);
        /* Which keeps the lease. */
        if (monotonic_microseconds() - stream->replies.last_sent_microseconds >
            REPLY_INTERVAL_MICROSECONDS)
            send_reply(stream);
        return true;
    }
    if (runner->loaded->is_save_overdue) {
        if (!runner_drain(runner))
            return false;
        autosave_start_overdue(stream->worker, runner->loaded);
    }
    if (save_holds_back(runner->loaded))
        return false;
    for (;;) {
        Recurd__V1__Command *command = current_command(stream);
        /* The client checks where the workspace stood before any of this stream's commands. */
        if (!stream->has_sent_position && !send_reply(stream))
            return false;
        if (runner->loaded->disk && command && command_computes(command) &&
            runner->command.steps_left == 0) {
            if (runner->emitted == runner->submitted)
                return move_to_device(stream);
            command = NULL;
        }
        switch (runner_advance(runner, command, &stream->replies)) {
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
        case PROGRESS_NEEDS_DEVICE:
            return false;
        case PROGRESS_NEEDS_DATA:
            /* The steps before data that ends early may have totals to send. */
            if (stream->ended && runner->failure.code == ERROR_NONE &&
                !runner_expect_complete(runner))
                break;
            if (has_event(stream) && !send_reply(stream))
                return false;
            if (runner->failure.code != ERROR_NONE)
                give_up(stream, runner->failure);
            else if (stream->ended)
                finish(stream, NULL);
            else
                return fall_asleep(stream);
            /* Those that wait may now run, or have to be told. */
            return true;
        }
    }
}

static bool take_turn(struct task *task)
{
    struct stream *stream = (struct stream *)task;
    if (!task->is_preempted && !stream->is_cancelled)
        return stream->running ? run_one_step(stream) : try_to_run(stream);
    if (stream->running && !runner_drain(&stream->runner))
        return false;
    if (stream->is_cancelled) {
        finish(stream, NULL);
        return true;
    }
    struct error reason;
    error_set(&reason, ERROR_ABORTED, "Open a new stream: everything applied so far is kept.",
              "The stream gave way to another user's work");
    reason.fits_later = true;
    if (stream->running && stream->runner.failure.code == ERROR_PRECONDITION)
        reason = stream->runner.failure; /* such as CancelWork's, which would not come again */
    /* A step that has been applied cannot be run again, and only small results are kept. */
    if (stream->running && !send_last_results(stream, &reason) &&
        monotonic_microseconds() - stream->replies.last_sent_microseconds < UNREAD_MICROSECONDS)
        return false;
    finish(stream, &reason);
    return true;
}
