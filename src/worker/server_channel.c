#include "worker/server_channel.h"

#include "base/descriptors.h"
#include "base/io.h"

#include <assert.h>
#include <poll.h>
#include <string.h>

enum {
    WAIT_FOR_SERVER,
    WAIT_FOR_CALLER,
    FIRST_SOCKET
};

static struct pollfd waits[FIRST_SOCKET + MAX_STREAMS + 1] = {{CONTROL_DESCRIPTOR, POLLIN, 0}};
static nfds_t wait_count = FIRST_SOCKET;

static bool write_packet(int descriptor, const struct packet *packet, const void *payload)
{
    /* In one piece where that is cheap, so that the server wakes once. */
    uint8_t whole[2 * KIB];
    if (packet->payload_bytes == 0 || packet->payload_bytes > sizeof whole - sizeof *packet)
        return write_all(descriptor, packet, sizeof *packet) &&
               write_all(descriptor, payload, packet->payload_bytes);
    memcpy(whole, packet, sizeof *packet);
    memcpy(whole + sizeof *packet, payload, packet->payload_bytes);
    return write_all(descriptor, whole, sizeof *packet + packet->payload_bytes);
}

void send_packet(struct packet packet, const void *payload)
{
    write_packet(CONTROL_DESCRIPTOR, &packet, payload);
}

void send_failure(uint64_t call, const struct error *error)
{
    send_packet((struct packet){PACKET_FAILURE, sizeof *error, .call = call}, error);
}

bool packet_is_waiting(void)
{
    return await_packet(-1, 0);
}

bool await_packet(int descriptor, int milliseconds)
{
    waits[WAIT_FOR_CALLER] = (struct pollfd){descriptor, POLLIN, 0};
    return poll(waits, wait_count, milliseconds) > 0 && waits[WAIT_FOR_SERVER].revents;
}

void socket_watch(int socket)
{
    assert(wait_count < COUNT_OF(waits));
    waits[wait_count++] = (struct pollfd){socket, POLLIN, 0};
}

static struct pollfd *wait_for_socket(int socket)
{
    struct pollfd *wait = &waits[FIRST_SOCKET];
    while (wait->fd != socket)
        wait++;
    return wait;
}

void socket_unwatch(int socket)
{
    struct pollfd *wait = wait_for_socket(socket);
    *wait = waits[--wait_count];
}

bool socket_take_readiness(int socket)
{
    struct pollfd *wait = wait_for_socket(socket);
    bool is_ready = wait->revents != 0;
    wait->revents = 0;
    return is_ready;
}

int ask_for_socket(uint64_t call)
{
    struct error answer;
    if (!write_packet(LEDGER_DESCRIPTOR, &(struct packet){PACKET_TAKE_SOCKET, .call = call}, NULL))
        return -1;
    return receive_with_descriptor(LEDGER_DESCRIPTOR, &answer, sizeof answer);
}

bool await_packet_briefly(int descriptor, int64_t microseconds)
{
    struct timespec limit = {.tv_nsec = microseconds * 1000};
    waits[WAIT_FOR_CALLER] = (struct pollfd){descriptor, POLLIN, 0};
    return ppoll(waits, wait_count, &limit, NULL) > 0 && waits[WAIT_FOR_SERVER].revents;
}

bool receive_packet(struct packet *packet, uint8_t *payload)
{
    return read_all(CONTROL_DESCRIPTOR, packet, sizeof *packet) &&
           packet->payload_bytes <= MAX_MESSAGE_BYTES &&
           read_all(CONTROL_DESCRIPTOR, payload, packet->payload_bytes);
}

bool ask_server(struct packet packet, const void *payload, struct error *answer)
{
    if (!write_packet(LEDGER_DESCRIPTOR, &packet, payload) ||
        !read_all(LEDGER_DESCRIPTOR, answer, sizeof *answer))
        return FAIL(answer, ERROR_UNAVAILABLE, NULL, "The server has gone");
    return answer->code == ERROR_NONE;
}

/* Releases are answered too, so that the ledger is up to date before any reply is sent. */
bool ask_ledger(enum packet_kind kind, struct workspace_id id, struct charge charge,
                struct error *answer)
{
    return ask_server((struct packet){kind, sizeof charge, .workspace = id}, &charge, answer);
}

void report_durable(struct workspace_id id, uint64_t step)
{
    struct error answer;
    ask_server((struct packet){PACKET_DURABLE, .step = step, .workspace = id}, NULL, &answer);
}
