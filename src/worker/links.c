#include "worker/links.h"

#include "base/descriptors.h"
#include "base/link_signals.h"
#include "base/log.h"
#include "memory/link_region.h"
#include "worker/calls.h"
#include "worker/device.h"
#include "worker/server_channel.h"
#include "worker/streams/stream.h"
#include "worker/workspaces/autosave.h"

#include <errno.h>
#include <malloc.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Shorter than the pause after which a workspace is saved. */
#define IDLE_MICROSECONDS 250000
#define FIRST_CALL_MICROSECONDS 2000000
/* How long responses may lie unread when the room is wanted: once the link has ended, and before.
 * Otherwise they stay until the lease lapses, as those of any stream do. */
#define CLOSING_MICROSECONDS 3000000
#define STALLED_MICROSECONDS 5000000
/* A client in a loop makes its next call sooner than a sleeping worker would wake. */
#define POLL_MICROSECONDS 200
/* Polling that takes this long has lost its core to other work, and then does harm for a while. */
#define CROWDED_MICROSECONDS 1000
#define CROWDED_PAUSE_MICROSECONDS 200000
#define LOOK_MICROSECONDS 10000
#define PROGRESS_MICROSECONDS 50000
#define SIGNALS_IN_A_READ 32

enum link_state {
    LINK_IDLE,
    LINK_STREAMING,
    LINK_CLOSING
};

struct link {
    struct stream_client client; /* first, so that its functions can find the link */
    struct worker *worker;
    struct workspace_id id;
    uint64_t call;
    int socket;
    struct slots slots;
    enum link_state state;
    uint64_t ends_at;       /* unless it is streaming; monotonic microseconds, like the next two */
    uint64_t reported_at;   /* to the server, which then renews the lease */
    uint64_t moved_at;      /* the last response was sent or read */
    uint64_t drops_seen;    /* the worker's `workspaces_dropped` */
    uint64_t sequence_seen; /* applied, while its client was not reading */
    bool has_served, yields, waits;
    bool has_stream; /* one that was cancelled lasts until its step has ended */
    bool is_cut;     /* so its socket is not watched */
    /* Of the last call. */
    uint64_t requests, credit, responses, responses_read;
    bool has_ended;
    struct error outcome;
    size_t incoming_bytes, outgoing_count;
    struct link_signal incoming[SIGNALS_IN_A_READ], outgoing[REPLY_SLOTS + 1];
    struct link *next;
};

static void tell_stream(struct link *link, enum packet_kind kind, uint32_t bytes)
{
    stream_receive(link->worker, &(struct packet){kind, .call = link->call, .slot_bytes = bytes});
}

/* A client that follows the protocol has room for them. Any other finds the link closed. */
static void flush_signals(struct link *link)
{
    size_t bytes = link->outgoing_count * sizeof *link->outgoing;
    link->outgoing_count = 0;
    if (bytes > 0 &&
        send(link->socket, link->outgoing, bytes, MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)bytes)
        shutdown(link->socket, SHUT_RDWR);
}

static void queue_signal(struct link *link, enum signal_kind kind, size_t value)
{
    if (link->outgoing_count == COUNT_OF(link->outgoing))
        flush_signals(link);
    link->outgoing[link->outgoing_count++] = (struct link_signal){kind, (uint32_t)value};
}

static void report_progress(struct link *link, bool waits)
{
    uint64_t now = link->moved_at = monotonic_microseconds();
    if (waits == link->waits && now - link->reported_at < PROGRESS_MICROSECONDS)
        return;
    link->waits = waits;
    link->reported_at = now;
    send_packet((struct packet){PACKET_SLOT_FILLED, .call = link->call, .waits = waits}, NULL);
}

/* It has no stream. The region stays until the client has read its responses. */
static void begin_closing(struct link *link, const struct error *outcome)
{
    if (link->state == LINK_CLOSING)
        return;
    if (outcome)
        link->outcome = *outcome;
    link->state = LINK_CLOSING;
    if (link->slots.memory)
        *link_region_flag(&link->slots, FLAG_IS_OPEN) = false;
    link->ends_at = monotonic_microseconds() + CLOSING_MICROSECONDS;
    flush_signals(link);
    shutdown(link->socket, SHUT_WR);
}

/* For a client that will read no more. */
static void cut(struct link *link, const struct error *outcome)
{
    bool is_streaming = link->state == LINK_STREAMING;
    begin_closing(link, outcome);
    link->yields = true;
    link->ends_at = 0;
    if (!link->is_cut)
        socket_unwatch(link->socket);
    link->is_cut = true;
    if (is_streaming)
        tell_stream(link, PACKET_CANCEL_STREAM, 0);
}

static void begin_call(struct link *link)
{
    link->has_served = true;
    link->has_ended = false;
    *link_region_flag(&link->slots, FLAG_ALL_IS_READ) = false;
    link->requests = link->responses = link->responses_read = 0;
    link->credit = link->slots.request_slots;
}

static void end_call(struct stream_client *client, const struct error *error)
{
    struct link *link = (struct link *)client;
    link->has_stream = false;
    if (link->state == LINK_CLOSING)
        return;
    if (!error)
        queue_signal(link, SIGNAL_DONE, 0);
    link->state = LINK_IDLE;
    link->ends_at = monotonic_microseconds() + IDLE_MICROSECONDS;
    if (error || link->yields)
        begin_closing(link, error);
}

static void stream_replied(struct stream_client *client, const struct packet *packet)
{
    struct link *link = (struct link *)client;
    link->credit = packet->requests_taken + link->slots.request_slots;
    link->responses++;
    queue_signal(link, SIGNAL_RESPONSE, packet->slot_bytes);
    /* A client with more to send needs the credit now. */
    if (!link->has_ended || packet->waits)
        flush_signals(link);
    report_progress(link, packet->waits);
}

static void predict(struct link *link, size_t bytes)
{
    struct worker *worker = link->worker;
    struct error error;
    begin_call(link);
    memcpy(worker->request, slots_request(&link->slots, 0), bytes);
    bool ok = run_prediction_call(worker, link->id, &bytes, &error);
    if (ok) {
        memcpy(slots_reply(&link->slots, link->responses++), worker->response, bytes);
        queue_signal(link, SIGNAL_RESPONSE, bytes);
    }
    end_call(&link->client, ok ? NULL : &error);
    flush_signals(link);
    report_progress(link, false);
}

static void take_request(struct link *link, uint32_t bytes)
{
    struct error error;
    if (link->state == LINK_IDLE) {
        begin_call(link);
        if (!stream_open_for(link->worker, link->id, link->call, &link->client, &error)) {
            begin_closing(link, &error);
            return;
        }
        link->state = LINK_STREAMING;
        link->has_stream = true;
    }
    link->requests++;
    report_progress(link, link->waits);
    tell_stream(link, PACKET_SLOT_FILLED, bytes);
}

/* False if the protocol does not allow it now. */
static bool take_signal(struct link *link, struct link_signal signal)
{
    bool is_idle = link->state == LINK_IDLE, is_open = !is_idle && !link->has_ended;
    if (signal.value > MAX_MESSAGE_BYTES)
        return false;
    if (signal.kind == SIGNAL_PREDICT && is_idle) {
        predict(link, signal.value);
    } else if (signal.kind == SIGNAL_REQUEST &&
               (is_idle || (is_open && link->requests < link->credit))) {
        take_request(link, signal.value);
    } else if (signal.kind == SIGNAL_END && is_open) {
        link->has_ended = true;
        tell_stream(link, PACKET_END_STREAM, 0);
    } else if (signal.kind == SIGNAL_READ && link->responses_read < link->responses) {
        link->responses_read++;
        link->moved_at = monotonic_microseconds();
        tell_stream(link, PACKET_SLOT_FREED, 0);
    } else {
        return false;
    }
    return true;
}

static void refuse_signal(struct link *link, struct link_signal signal)
{
    struct error error;
    error_set(&error, ERROR_INVALID, "Follow the protocol's order of signals, and its credits.",
              "The link cannot take signal %u, with the value %u, at this point", signal.kind,
              signal.value);
    cut(link, &error);
}

static void read_signals(struct link *link)
{
    uint8_t *buffer = (uint8_t *)link->incoming;
    ssize_t count = recv(link->socket, buffer + link->incoming_bytes,
                         sizeof link->incoming - link->incoming_bytes, MSG_DONTWAIT);
    if (count <= 0) {
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            cut(link, NULL);
        return;
    }
    size_t bytes = link->incoming_bytes + (size_t)count, whole = bytes / sizeof *link->incoming;
    for (size_t i = 0; i < whole; i++) {
        struct link_signal signal = link->incoming[i];
        if (link->state == LINK_CLOSING) {
            link->responses_read += signal.kind == SIGNAL_READ;
            continue;
        }
        /* Its client must await the response, so that others get their turn in between. */
        bool runs_ahead = signal.kind == SIGNAL_PREDICT && i + 1 < whole;
        if (runs_ahead || !take_signal(link, signal))
            refuse_signal(link, signal);
    }
    link->incoming_bytes = bytes % sizeof *link->incoming;
    memmove(buffer, buffer + bytes - link->incoming_bytes, link->incoming_bytes);
}

bool links_read(struct worker *worker)
{
    bool has_read = false;
    for (struct link *link = worker->links; link; link = link->next) {
        if (link->is_cut || !socket_take_readiness(link->socket))
            continue;
        read_signals(link);
        has_read = true;
    }
    return has_read;
}

/* Memory goes back before the server hears of the end. */
static void remove_link(struct link **place)
{
    struct link *link = *place;
    struct worker *worker = link->worker;
    *place = link->next;
    link_region_discard(&link->slots);
    if (!link->is_cut)
        socket_unwatch(link->socket);
    close(link->socket);
    /* The server has not believed that it was saved, while it had a request. */
    struct loaded_workspace *loaded = loaded_workspace_find(worker, link->id);
    if (loaded)
        loaded->reported_use = 0;
    autosave_check_soon(worker);
    if (link->outcome.code == ERROR_NONE)
        send_packet((struct packet){PACKET_REPLY, .call = link->call}, NULL);
    else
        fail_call(worker, link->call, &link->outcome);
    free(link);
    malloc_trim(0);
}

static bool has_unread_responses(const struct link *link)
{
    return link->responses_read < link->responses &&
           !*link_region_flag(&link->slots, FLAG_ALL_IS_READ);
}

/* The link would keep its lease, and so have it counted among the workspaces in memory. */
static bool was_parked(struct link *link)
{
    struct worker *worker = link->worker;
    if (!link->has_served || link->drops_seen == worker->workspaces_dropped)
        return false;
    link->drops_seen = worker->workspaces_dropped;
    return !loaded_workspace_find(worker, link->id);
}

/* What came during a long step has not been read yet, and its client is not to blame. */
static bool has_unread_signals(const struct link *link)
{
    char first;
    return recv(link->socket, &first, 1, MSG_DONTWAIT | MSG_PEEK) > 0;
}

/* A stream's progress renews its lease, though there is no slot for a response that says so. */
static void note_unreported_progress(struct link *link, uint64_t now)
{
    if (link->responses - link->responses_read < REPLY_SLOTS ||
        now < link->reported_at + PROGRESS_MICROSECONDS)
        return;
    const struct loaded_workspace *loaded = loaded_workspace_find(link->worker, link->id);
    if (!loaded || loaded->workspace->applied.sequence == link->sequence_seen)
        return;
    link->sequence_seen = loaded->workspace->applied.sequence;
    report_progress(link, link->waits);
}

static uint64_t next_look(const struct link *link, uint64_t now)
{
    if (link->state == LINK_IDLE)
        return link->ends_at;
    return now + (now < link->ends_at ? LOOK_MICROSECONDS : IDLE_MICROSECONDS);
}

int links_run(struct worker *worker)
{
    uint64_t now = worker->links ? monotonic_microseconds() : 0, next = UINT64_MAX;
    for (struct link **place = &worker->links; *place;) {
        struct link *link = *place;
        if (link->state == LINK_IDLE &&
            ((now >= link->ends_at && !has_unread_signals(link)) || was_parked(link)))
            begin_closing(link, NULL);
        if (link->state == LINK_CLOSING && !link->has_stream &&
            ((link->yields && now >= link->ends_at) || !has_unread_responses(link))) {
            remove_link(place);
            continue;
        }
        /* The first response has only a position, for which a client need not be woken. */
        if (link->state != LINK_STREAMING || link->responses > 1)
            flush_signals(link);
        if (link->state == LINK_STREAMING)
            note_unreported_progress(link, now);
        else
            next = LESSER(next, next_look(link, now));
        place = &link->next;
    }
    return next == UINT64_MAX ? -1 : (int)DIVIDE_UP(GREATER(next, now) - now, 1000);
}

bool links_poll(struct worker *worker)
{
    const struct link *link = worker->links;
    uint64_t now = link ? monotonic_microseconds() : 0;
    while (link && now - link->moved_at >= POLL_MICROSECONDS)
        link = link->next;
    if (!link || now < worker->polls_links_from)
        return false;
    /* The client may need this very core. */
    sched_yield();
    if (monotonic_microseconds() - now > CROWDED_MICROSECONDS)
        worker->polls_links_from = now + CROWDED_PAUSE_MICROSECONDS;
    return true;
}

void links_close(struct worker *worker, struct workspace_id id)
{
    for (struct link *link = worker->links; link; link = link->next) {
        if (strcmp(link->id.text, id.text) != 0)
            continue;
        link->yields = true;
        if (link->state == LINK_IDLE)
            begin_closing(link, NULL);
    }
    links_run(worker);
}

void links_leave(struct worker *worker)
{
    while (worker->links) {
        begin_closing(worker->links, NULL);
        worker->links->slots.memory = NULL;
        remove_link(&worker->links);
    }
}

/* If that fails, the client finds the link closed and uses gRPC. */
static void share_region(struct link *link, uint32_t request_slots)
{
    struct error error;
    int file = link_region_create(&link->slots, request_slots, &error);
    struct link_signal signal = {SIGNAL_REGION, request_slots};
    if (file < 0)
        log_error(LOG_WARNING, &error);
    if (file < 0 || !send_with_descriptor(link->socket, &signal, sizeof signal, file))
        cut(link, NULL);
    if (file >= 0)
        close(file);
}

static void open_link(struct worker *worker, const struct packet *packet)
{
    int socket = ask_for_socket(packet->call);
    struct link *link = socket >= 0 ? malloc(sizeof *link) : NULL;
    if (!link) {
        if (socket >= 0)
            close(socket);
        send_packet((struct packet){PACKET_REPLY, .call = packet->call}, NULL);
        return;
    }
    *link = (struct link){{&link->slots, stream_replied, end_call},
                          worker,
                          packet->workspace,
                          packet->call,
                          socket,
                          .ends_at = monotonic_microseconds() + FIRST_CALL_MICROSECONDS,
                          .next = worker->links};
    worker->links = link;
    socket_watch(socket);
    share_region(link, packet->request_slots);
}

/* A new link still gets one call, or clients might do nothing but open them. */
static void yield(struct link *link)
{
    link->yields = true;
    if (link->state == LINK_IDLE && link->has_served)
        begin_closing(link, NULL);
    if (link->state != LINK_STREAMING || link->responses - link->responses_read < REPLY_SLOTS ||
        monotonic_microseconds() - link->moved_at < STALLED_MICROSECONDS ||
        has_unread_signals(link))
        return;
    struct error error;
    error_set(&error, ERROR_ABORTED, "Open a new stream: everything applied so far is kept.",
              "The client left its results unread for too long");
    error.fits_later = true;
    streams_abort(link->worker, &link->id, &error);
}

bool link_receive(struct worker *worker, const struct packet *packet)
{
    /* What a client has given up must not reach the workspace after its later calls. */
    if (packet->kind == PACKET_OPEN_STREAM || packet->kind == PACKET_OPEN_LINK)
        links_close(worker, packet->workspace);
    if (packet->kind == PACKET_OPEN_LINK) {
        open_link(worker, packet);
        return true;
    }
    struct link *link = worker->links;
    while (link && link->call != packet->call)
        link = link->next;
    if (!link)
        return false;
    if (packet->kind == PACKET_YIELD_LINK) {
        yield(link);
    } else if (packet->kind != PACKET_PREEMPT_STREAM) {
        cut(link, NULL);
    } else {
        link->yields = true;
        if (link->state == LINK_STREAMING)
            tell_stream(link, PACKET_PREEMPT_STREAM, 0);
        else
            begin_closing(link, NULL);
    }
    return true;
}
