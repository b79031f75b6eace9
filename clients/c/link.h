/* The client's end of a link: a region of memory shared with a worker, and the socket whose signals
 * announce the messages in it. docs/protocol.md describes the exchange. */
#ifndef RECURD_C_LINK_H
#define RECURD_C_LINK_H

#include "base/link_signals.h"

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

struct link {
    int socket;      /* or -1 */
    uint8_t *region; /* NULL until it has been mapped */
    uint32_t request_slots;
    uint64_t requests, responses;   /* of the call under way */
    uint64_t last_wait, polls_from; /* microseconds */
    size_t incoming_bytes;
    struct link_signal incoming[8];
};

enum link_event {
    LINK_SILENT, /* so far */
    LINK_RESPONSE,
    LINK_DONE,
    LINK_ENDED, /* by the worker: its OpenLink call says why */
    LINK_GARBLED,
    LINK_NO_MEMORY,
};

bool link_present_ticket(struct link *link, const char *path, const char *ticket);
/* LINK_DONE once the link can take calls, and LINK_GARBLED if it never will. */
enum link_event link_map_region(struct link *link, int milliseconds);

/* The request and its attached data must fit in a slot, for which there must be credit. */
void link_send(struct link *link, enum signal_kind kind, const ProtobufCMessage *request,
               ProtobufCBinaryData attached);
void link_end_stream(struct link *link);
/* With LINK_RESPONSE, the caller frees the response's data. */
enum link_event link_next_event(struct link *link, int milliseconds, ProtobufCBinaryData *response);

/* The worker takes no more requests. */
bool link_is_closing(const struct link *link);
/* Between calls. It also shows a worker's death. */
bool link_has_ended(const struct link *link);
/* May be repeated. */
void link_close(struct link *link);

#endif
