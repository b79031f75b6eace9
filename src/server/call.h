/* One gRPC call, from its arrival until gRPC and the worker have both let go of it. */
#ifndef RECURD_SERVER_CALL_H
#define RECURD_SERVER_CALL_H

#include "server/events.h"
#include "server/supervisor.h"
#include "wire/messages.h"

#define MAX_CALLS 1024

struct call;

struct method {
    const char *path;
    const ProtobufCMessageDescriptor *request_type;
    /* The first message, unpacked and packed; neither outlives the callback. */
    void (*start)(struct call *call, const void *request, const uint8_t *packed, size_t bytes);
    enum packet_kind packet; /* for methods that share `start` */
    /* Small enough to be served from the server's allowance, so it works when the ledger is full.
     */
    bool is_reserved;
    /* The rest are optional. A later message, or NULL after the last. */
    void (*received)(struct call *call, grpc_byte_buffer *message);
    void (*sent)(struct call *call);
    void (*cancelled)(struct call *call);
    void (*server_stopping)(struct call *call);
    void (*destroy)(struct call *call);
};

/* A Train call's slots, and its counts of messages. */
struct relay {
    struct slots slots;
    uint64_t received, taken, replies_filled, replies_sent;
    uint32_t reply_bytes[REPLY_SLOTS];
    bool worker_done;
    struct error outcome;
};

struct call {
    struct server *server;
    const struct method *method;
    grpc_call *handle;
    grpc_call_details details;
    grpc_metadata_array metadata;
    struct event accepted, received, sent, status_sent, closed;
    grpc_byte_buffer *incoming, *outgoing;
    grpc_metadata trailer;
    grpc_slice status_text;
    int was_cancelled;
    int references; /* each outstanding operation, and the errand */
    bool started, headers_sent, finished;
    bool waits_by_design; /* it is not stalled, however long it is silent */
    uint64_t active_at;   /* the loop's milliseconds */
    struct account account;
    struct errand errand;
    struct workspace_id created; /* by CreateWorkspace */
    struct relay relay;
    struct call *next;
};

/* Waits for one more call. */
void call_accept(struct server *server);
/* Cancels calls that hold memory for a client that has stopped sending or reading. */
void calls_cancel_stalled(struct server *server);

void call_receive(struct call *call);
/* Only when `outgoing` is NULL. The bytes are copied. */
void call_send(struct call *call, const uint8_t *packed, size_t bytes);
void call_send_message(struct call *call, const void *message);
/* Sends the status; NULL means success. Later calls do nothing. */
void call_finish(struct call *call, const struct error *error);
/* One response, then success. */
void call_respond(struct call *call, const void *message);

/* Gives the call's errand to the worker, and keeps the call until call_release in its `on_end`.
 * If that fails, so does the call. */
bool call_ask_worker(struct call *call, struct lease *lease, struct packet packet,
                     const void *payload);
void call_release(struct call *call);

/* Copies a message to a buffer of MAX_MESSAGE_BYTES, and returns its size. */
size_t flatten_message(grpc_byte_buffer *message, uint8_t *to);

/* Each table ends with a method that has no path. */
extern const struct method service_methods[], train_methods[], health_methods[];

#endif
