/* What a client and the daemon say on a link, besides messages. docs/protocol.md describes the
 * exchange. */
#ifndef RECURD_BASE_LINK_SIGNALS_H
#define RECURD_BASE_LINK_SIGNALS_H

#include <stdint.h>

/* A ticket is this, which cannot begin HTTP/2, and then random digits. */
#define TICKET_PREFIX "LINK"
#define TICKET_BYTES 36

enum signal_kind {
    SIGNAL_NONE = 0, /* never sent */
    /* From the client. */
    SIGNAL_REQUEST = 1, /* the next request slot holds a TrainRequest of so many bytes */
    SIGNAL_END = 2,     /* the stream has had its last request */
    SIGNAL_PREDICT = 3, /* the first request slot holds a PredictRequest of so many bytes */
    SIGNAL_READ = 4,    /* the oldest response has been read */
    /* From the worker. */
    SIGNAL_REGION = 5,   /* with the region's descriptor; it has so many request slots */
    SIGNAL_RESPONSE = 6, /* the next reply slot holds a response of so many bytes */
    SIGNAL_DONE = 7,     /* the call has succeeded */
};

struct link_signal {
    uint32_t kind, value;
};

/* The bytes that follow the region's last slot. */
enum link_flag {
    FLAG_IS_INTACT,   /* the slots hold what was written; set until the region is discarded */
    FLAG_ALL_IS_READ, /* set by the client after a call's last response, and cleared by the next */
    FLAG_IS_OPEN,     /* the worker takes further calls */
    FLAG_COUNT
};

#endif
