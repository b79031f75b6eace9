/* OpenLink: gives a client a ticket, and passes the socket that brings it back to the workspace's
 * worker. The call then only stands for the link: it holds its room on the ledger, and whatever
 * ends the call ends the link. */
#include "base/link_signals.h"
#include "base/random.h"
#include "server/rpc/models.h"
#include "server/rpc/worker_calls.h"
#include "server/transport/call_admission.h"

#include <openssl/crypto.h>
#include <string.h>
#include <unistd.h>

#define TICKET_MILLISECONDS 2000

struct link {
    struct worker_request request;
    struct workspace_id id;
    char ticket[TICKET_BYTES + 1]; /* until it has been used */
    uint32_t request_slots;        /* 0 until it is counted among the streams */
    int socket;                    /* until the worker has it; otherwise -1 */
};

static void tell_worker(struct call *call, enum packet_kind kind)
{
    struct link *link = call->state;
    if (link->request.lease)
        supervisor_tell(&link->request, (struct packet){.kind = kind});
}

static int give_socket(void *owner)
{
    struct link *link = ((struct call *)owner)->state;
    int socket = link->socket;
    link->socket = -1;
    return socket;
}

static void close_socket(struct call *call)
{
    int socket = give_socket(call);
    if (socket >= 0)
        close(socket);
}

static bool note_progress(void *owner, const struct packet *packet)
{
    ((struct call *)owner)->waits_for_memory = packet->waits;
    return true;
}

static void worker_done(void *owner, const struct error *error, const uint8_t *response,
                        size_t bytes)
{
    (void)response, (void)bytes;
    close_socket(owner);
    call_finish(owner, error);
    worker_call_end(owner);
}

static bool take_socket(struct call *call, const char *ticket, int socket)
{
    struct link *link = call->state;
    if (!*link->ticket || CRYPTO_memcmp(link->ticket, ticket, TICKET_BYTES) != 0)
        return false;
    *link->ticket = '\0';
    link->socket = socket;
    link->request = (struct worker_request){
        .on_slot_filled = note_progress, .on_end = worker_done, .give_socket = give_socket};
    struct error error;
    struct lease *lease = place_for_steps(call, link->id.text, &error);
    struct packet open = {PACKET_OPEN_LINK, .request_slots = link->request_slots};
    if (!lease || !worker_call_start(call, lease, open, NULL, &error)) {
        close_socket(call);
        call_finish(call, &error);
    }
    return true;
}

static bool open_link(struct call *call, const void *request, struct error *error)
{
    struct link *link = call->state;
    struct server *server = call->server;
    const char *id = ((const Recurd__V1__OpenLinkRequest *)request)->workspace_id;
    link->socket = -1;
    if (!look_up_for_steps(call, id, &link->id, error))
        return false;
    if (!call->connection->is_unix || server->streams.count >= MAX_STREAMS / 2) {
        call_respond(call, NULL);
        return true;
    }
    size_t prefix = strlen(TICKET_PREFIX);
    text_copy(link->ticket, sizeof link->ticket, TICKET_PREFIX);
    if (!random_digits(link->ticket + prefix, TICKET_BYTES - prefix, error))
        return false;
    server->streams.count++;
    link->request_slots = stream_request_slots(call);
    Recurd__V1__OpenLinkResponse response = RECURD__V1__OPEN_LINK_RESPONSE__INIT;
    response.ticket = link->ticket;
    call_send_message(call, &response);
    return true;
}

static bool watch_link(struct call *call, struct error *error)
{
    (void)error;
    const struct link *link = call->state;
    if (*link->ticket && call_now(call) - call->admitted_at >= TICKET_MILLISECONDS)
        call_finish(call, NULL);
    else if (admission_wants_room_of(call))
        tell_worker(call, PACKET_YIELD_LINK);
    return true;
}

static void cancelled(struct call *call)
{
    worker_call_cancelled(call);
    tell_worker(call, PACKET_CANCEL_STREAM);
}

static void preempt(struct call *call)
{
    tell_worker(call, PACKET_PREEMPT_STREAM);
}

static void destroy(struct call *call)
{
    const struct link *link = call->state;
    call->server->streams.count -= link->request_slots > 0;
}

const struct method link_methods[] = {
    {RECURD_METHOD("OpenLink"), REQUEST_TYPE(open_link), open_link, .stream_bytes = STREAM_BYTES,
     .state_bytes = sizeof(struct link), .is_optional = true, .take_socket = take_socket,
     .poll = watch_link, .cancelled = cancelled, .preempt = preempt, .destroy = destroy},
    {0},
};
