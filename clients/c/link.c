#include "c/link.h"

#include "base/descriptors.h"
#include "base/text.h"
#include "base/util.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SLOT_BYTES (512 * KIB)
#define RESPONSE_SLOTS 2
/* Falling asleep and waking take longer than a small step. */
#define POLLING_MICROSECONDS 100
#define QUICK_MICROSECONDS 300
/* Polling that takes this long has lost its core to other work, and then does harm for a while. */
#define CROWDED_MICROSECONDS 1000
#define CROWDED_PAUSE_MICROSECONDS 200000

static size_t region_bytes(const struct link *link)
{
    return (RESPONSE_SLOTS + (size_t)link->request_slots) * SLOT_BYTES + FLAG_COUNT;
}

static volatile uint8_t *flags_of(const struct link *link)
{
    return link->region + region_bytes(link) - FLAG_COUNT;
}

static bool is_readable(const struct link *link, int milliseconds)
{
    return poll(&(struct pollfd){.fd = link->socket, .events = POLLIN}, 1, milliseconds) > 0;
}

bool link_present_ticket(struct link *link, const char *path, const char *ticket)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    text_copy(name.sun_path, sizeof name.sun_path, path);
    *link = (struct link){.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    return link->socket >= 0 &&
           connect(link->socket, (const struct sockaddr *)&name, sizeof name) == 0 &&
           send(link->socket, ticket, strlen(ticket), MSG_NOSIGNAL) == (ssize_t)strlen(ticket);
}

enum link_event link_map_region(struct link *link, int milliseconds)
{
    if (!is_readable(link, milliseconds))
        return LINK_SILENT;
    struct link_signal signal = {0};
    int file = receive_with_descriptor(link->socket, &signal, sizeof signal);
    /* A tunnel passes the signal, but no descriptor. */
    if (file < 0)
        return signal.kind ? LINK_GARBLED : LINK_ENDED;
    link->request_slots = signal.value;
    struct stat status;
    void *region = MAP_FAILED;
    if (signal.kind == SIGNAL_REGION && signal.value > 0 && fstat(file, &status) == 0 &&
        (size_t)status.st_size >= region_bytes(link))
        region = mmap(NULL, region_bytes(link), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    link->region = region == MAP_FAILED ? NULL : region;
    return link->region ? LINK_DONE : LINK_GARBLED;
}

/* Credits keep the socket from filling. If the worker has hung up, the next wait finds that out. */
static void send_signal(const struct link *link, enum signal_kind kind, size_t value)
{
    struct link_signal signal = {kind, (uint32_t)value};
    if (send(link->socket, &signal, sizeof signal, MSG_NOSIGNAL) != sizeof signal)
        shutdown(link->socket, SHUT_WR);
}

void link_send(struct link *link, enum signal_kind kind, const ProtobufCMessage *request,
               ProtobufCBinaryData attached)
{
    uint8_t *slot =
        link->region + (RESPONSE_SLOTS + link->requests++ % link->request_slots) * SLOT_BYTES;
    size_t bytes = protobuf_c_message_pack(request, slot);
    if (attached.len > 0)
        memcpy(slot + bytes, attached.data, attached.len);
    send_signal(link, kind, bytes);
}

void link_end_stream(struct link *link)
{
    send_signal(link, SIGNAL_END, 0);
}

static bool poll_briefly(struct link *link, uint64_t started)
{
    bool has_come = false;
    uint64_t now = started;
    while (now - started < POLLING_MICROSECONDS && !(has_come = is_readable(link, 0))) {
        sched_yield();
        now = monotonic_microseconds();
    }
    if (now - started > CROWDED_MICROSECONDS)
        link->polls_from = now + CROWDED_PAUSE_MICROSECONDS;
    return has_come;
}

/* False if the worker has hung up. */
static bool await_signals(struct link *link, int milliseconds)
{
    uint64_t started = monotonic_microseconds();
    /* A longer step needs this core. */
    bool polls = link->last_wait < QUICK_MICROSECONDS && started >= link->polls_from;
    bool has_come = (polls && poll_briefly(link, started)) || is_readable(link, milliseconds);
    link->last_wait = monotonic_microseconds() - started;
    if (!has_come)
        return true;
    ssize_t count = recv(link->socket, (uint8_t *)link->incoming + link->incoming_bytes,
                         sizeof link->incoming - link->incoming_bytes, 0);
    link->incoming_bytes += (size_t)GREATER(count, 0);
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

static bool done_has_come(const struct link *link)
{
    size_t count = link->incoming_bytes / sizeof *link->incoming;
    return count > 0 && link->incoming[count - 1].kind == SIGNAL_DONE;
}

/* Unpacking reads a message twice, and the worker may free the region in between. */
static enum link_event copy_response(struct link *link, size_t bytes, ProtobufCBinaryData *response)
{
    if (bytes > SLOT_BYTES)
        return LINK_GARBLED;
    uint8_t *copy = malloc(bytes + 1);
    if (!copy)
        return LINK_NO_MEMORY;
    memcpy(copy, link->region + link->responses++ % RESPONSE_SLOTS * SLOT_BYTES, bytes);
    atomic_thread_fence(memory_order_acquire);
    if (!flags_of(link)[FLAG_IS_INTACT]) {
        free(copy);
        return LINK_ENDED;
    }
    if (!done_has_come(link))
        send_signal(link, SIGNAL_READ, 0);
    *response = (ProtobufCBinaryData){bytes, copy};
    return LINK_RESPONSE;
}

enum link_event link_next_event(struct link *link, int milliseconds, ProtobufCBinaryData *response)
{
    struct link_signal signal;
    if (link->incoming_bytes < sizeof signal && !await_signals(link, milliseconds))
        return LINK_ENDED;
    if (link->incoming_bytes < sizeof signal)
        return LINK_SILENT;
    signal = link->incoming[0];
    link->incoming_bytes -= sizeof signal;
    memmove(link->incoming, link->incoming + 1, link->incoming_bytes);
    if (signal.kind == SIGNAL_RESPONSE)
        return copy_response(link, signal.value, response);
    if (signal.kind != SIGNAL_DONE)
        return LINK_GARBLED;
    link->requests = link->responses = 0;
    flags_of(link)[FLAG_ALL_IS_READ] = true;
    return LINK_DONE;
}

bool link_is_closing(const struct link *link)
{
    return !flags_of(link)[FLAG_IS_OPEN];
}

bool link_has_ended(const struct link *link)
{
    return link_is_closing(link) || is_readable(link, 0);
}

void link_close(struct link *link)
{
    if (link->region)
        munmap(link->region, region_bytes(link));
    if (link->socket >= 0) {
        /* A child of fork() may hold it too. */
        shutdown(link->socket, SHUT_RDWR);
        close(link->socket);
    }
    link->region = NULL;
    link->socket = -1;
}
