/* One gRPC call, from its arrival until gRPC and the worker have both let go of it. */
#ifndef RECURD_SERVER_TRANSPORT_CALL_H
#define RECURD_SERVER_TRANSPORT_CALL_H

#include "server/auth/identity.h"
#include "server/transport/events.h"
#include "server/workers/supervisor.h"
#include "wire/messages.h"

struct call;
struct connection;

struct method {
    const char *path;
    const ProtobufCMessageDescriptor *request_type;
    /* Takes the first message, which is also packed in the server's `message`; neither outlives the
     * callback. Returning false ends the call with the error. */
    bool (*start)(struct call *call, const void *request, struct error *error);
    enum packet_kind packet; /* for methods that share `start` */
    /* It is served from its connection's own room, so it works when all else is full. */
    bool is_reserved;
    bool is_open_to_all; /* it needs no user */
    size_t stream_bytes; /* what a stream holds beside a request and a response */
    /* The rest are optional. A later message, or NULL after the last. */
    void (*received)(struct call *call, grpc_byte_buffer *message);
    void (*sent)(struct call *call);
    void (*cancelled)(struct call *call);
    /* Ends it without loss, since another user needs its room. By default it is interrupted. */
    void (*preempt)(struct call *call);
    void (*server_stopping)(struct call *call);
    void (*destroy)(struct call *call);
    /* From its start to its end: several times a second, and when what it awaits may have come.
     * Returning false ends the call with the error. */
    bool (*poll)(struct call *call, struct error *error);
};

/* A Train call's slots, and its counts of messages. */
struct relay {
    struct slots slots;
    uint64_t received, taken, replies_filled, replies_sent;
    uint32_t reply_bytes[REPLY_SLOTS];
    bool waits, worker_done;
    struct error outcome;
};

/* What a call about a job keeps while it waits. */
struct job_interest {
    int64_t number;
    uint64_t run, seen;
    int64_t next_key; /* of its history: an epoch or a step */
    bool follows, has_more, deletes;
};

/* What DeleteUserData has deleted so far. */
struct purge {
    struct user *user;
    uint32_t jobs, workspaces, datasets, tokens;
};

struct call {
    struct server *server;
    struct connection *connection;
    const struct method *method;
    struct caller caller;
    grpc_call *handle;
    grpc_call_details details;
    grpc_metadata_array metadata;
    struct event accepted, received, sent, status_sent, closed;
    grpc_byte_buffer *incoming, *outgoing;
    grpc_metadata trailer;
    grpc_slice status_text;
    int was_cancelled;
    int references; /* each outstanding operation, and the errand */
    bool has_arrived, started, headers_sent, finished;
    bool stays_open;    /* it is not stalled, however long it is silent */
    bool is_working;    /* it awaits the daemon, not its client */
    uint64_t active_at; /* the loop's milliseconds */
    /* The gate's. */
    bool is_waiting, holds_reserved;
    uint64_t admitted_at, preempted_at; /* the loop's milliseconds, or 0 */
    uint64_t charged_bytes;
    struct call *next_waiting;

    struct worker_request worker_request;
    struct workspace_id created; /* by CreateWorkspace */
    struct workspace_id watched; /* by WatchMetrics */
    struct relay relay;
    struct upload *upload;
    struct submission *submission;
    struct fetch *fetch;
    struct job_interest job;
    struct purge purge;
    uint32_t devices; /* a bit for each that is being drained */
    struct call *next;
};

/* Waits for one more call on the connection. */
void call_accept(struct connection *connection);

void call_receive(struct call *call);
/* Only when `outgoing` is NULL. The bytes are copied. */
void call_send(struct call *call, const uint8_t *packed, size_t bytes);
void call_send_message(struct call *call, const void *message);
/* Sends the status; NULL means success. Later calls do nothing. */
void call_finish(struct call *call, const struct error *error);
/* One response, then success. NULL is an empty one. */
void call_respond(struct call *call, const void *message);
/* Ends a call from outside, and stops its work at once. */
void call_interrupt(struct call *call, const struct error *reason);
void call_end_for_shutdown(struct call *call);
void call_poll(struct call *call);
void calls_poll(struct server *server);

/* Gives the call's errand to the worker, and keeps the call until call_release in its `on_end`. */
bool call_ask_worker(struct call *call, struct lease *lease, struct packet packet,
                     const void *payload, struct error *error);
void call_release(struct call *call);

/* Copies a message to a buffer of MAX_MESSAGE_BYTES, and returns its size. */
size_t flatten_message(grpc_byte_buffer *message, uint8_t *to);

#define RECURD_METHOD(name) "/recurd.v1.RecurdService/" name
#define REQUEST_TYPE(name) &recurd__v1__##name##_request__descriptor

/* Each table ends with a method that has no path. */
extern const struct method workspace_methods[], status_methods[], train_methods[], upload_methods[],
    health_methods[], dataset_methods[], token_methods[], submit_methods[], job_methods[],
    watch_methods[], admin_methods[], metrics_methods[], reflection_methods[];

#endif
