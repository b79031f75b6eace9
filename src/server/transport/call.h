/* One gRPC call, from its arrival until gRPC and its handler have both let go of it. Handlers
 * receive and send through these functions; dispatch.h brings calls to them. */
#ifndef RECURD_SERVER_TRANSPORT_CALL_H
#define RECURD_SERVER_TRANSPORT_CALL_H

#include "memory/pool.h"
#include "server/auth/identity.h"
#include "server/system/counters.h"
#include "server/transport/connections.h"
#include "wire/channel.h"

struct call;
/* Only handed on to the handlers. */
struct server;

struct method {
    const char *path;
    const ProtobufCMessageDescriptor *request_type;
    /* Takes the first message, which is also packed in `calls->message`; neither outlives the
     * callback. Returning false ends the call with the error. */
    bool (*start)(struct call *call, const void *request, struct error *error);
    size_t state_bytes;      /* of the call's `state` */
    enum packet_kind packet; /* for methods that share `start` */
    /* It is served from its connection's own room, so it works when all else is full. */
    bool is_reserved;
    bool is_open_to_all; /* it needs no user */
    /* It only makes other calls faster. Unless room is plentiful, it gets an empty response. */
    bool is_optional;
    size_t stream_bytes; /* what a stream holds beside a request and a response */
    /* The rest are optional, and but for `server_stopping` are called only after `start`. */
    /* A later message, or NULL after the last. */
    void (*received)(struct call *call, grpc_byte_buffer *message);
    void (*sent)(struct call *call);
    void (*cancelled)(struct call *call);
    /* Ends it without loss, since another user needs its room. By default it is interrupted. */
    void (*preempt)(struct call *call);
    void (*server_stopping)(struct call *call);
    /* A connection has brought TICKET_BYTES (base/link_signals.h). True if it keeps the socket. */
    bool (*take_socket)(struct call *call, const char *ticket, int socket);
    void (*destroy)(struct call *call);
    /* From its start to its end: several times a second, and when what it awaits may have come.
     * Returning false ends the call with the error. */
    bool (*poll)(struct call *call, struct error *error);
};

/* All the daemon's calls, and what they share. */
struct calls {
    struct server *server;
    uv_loop_t *loop;
    struct host_budget *budget;
    struct users *users;
    struct logins *logins;
    struct database_sync *sync;
    struct counters *counters;
    struct connections *connections;
    /* Tables, each ending in a method with no path, and then NULL. */
    const struct method *const *methods;
    /* A call has given its room back. */
    void (*on_room)(struct calls *calls);

    struct call *first;   /* including those that are only awaited */
    struct call *waiting; /* for admission, oldest first */
    /* The request that is being started. Handlers also pack responses here. */
    uint8_t message[MAX_MESSAGE_BYTES];
    size_t message_bytes;
};

/* Where the first response of a call that did not come by gRPC goes. */
struct direct_answer {
    const ProtobufCMessageDescriptor *type;
    struct pool *pool;
    void *response; /* in the pool; NULL if the call failed */
    struct error *error;
};

struct call {
    struct calls *calls;
    struct server *server;
    struct connection *connection;
    const struct method *method;
    struct caller caller;
    void *state; /* the handler's; zeroed before `start`, and freed after `destroy` */
    struct direct_answer *direct; /* if set, the call has no connection and no handle */
    grpc_call *handle;
    grpc_call_details details;
    grpc_metadata_array metadata;
    struct event accepted, received, sent, status_sent, closed;
    grpc_byte_buffer *incoming, *outgoing;
    grpc_metadata trailer;
    grpc_slice status_text;
    int was_cancelled;
    int references;    /* each outstanding operation, and any of the handler's */
    bool awaits_login; /* the name of its caller's uid */
    bool has_arrived, started, headers_sent, finished;
    uint64_t active_at; /* the loop's milliseconds */
    /* The handler sets these, so that admission can tell a stalled call and what to preempt. */
    bool stays_open;            /* it is not stalled, however long it is silent */
    bool is_working;            /* it awaits the server, not its client */
    bool is_with_worker;        /* it has a request that a worker has not yet ended */
    bool waits_for_memory;      /* in that worker */
    bool restarts_if_preempted; /* its client would have to repeat much */
    /* For call_respond_when_durable. */
    bool holds_response;
    grpc_slice held_response;
    struct sync_waiter sync_waiter;
    /* Admission's. */
    bool is_waiting, holds_reserved;
    uint64_t admitted_at, preempted_at; /* the loop's milliseconds, or 0 */
    uint64_t charged_bytes;
    struct call *next_waiting;

    struct call *next;
};

/* Holds one reference, and has not yet arrived. NULL if there is no memory. */
struct call *call_new(struct calls *calls, struct connection *connection);
/* Runs a handler without gRPC, as far as its first response. It must be one that responds in
 * `start` and keeps nothing of the call. */
bool call_directly(struct calls *calls, const struct method *method, struct caller caller,
                   const void *request, struct direct_answer *answer);
/* For a call that has arrived: has its handler told if the client goes. */
void call_watch_for_close(struct call *call);
/* Keeps it in memory until call_release, even if it ends meanwhile. */
void call_retain(struct call *call);
void call_release(struct call *call);
void call_give_back_room(struct call *call);

static inline enum share call_share(const struct call *call)
{
    return call->method->stream_bytes ? SHARE_STREAMS : SHARE_CALLS;
}

static inline bool call_is_answered(const struct call *call)
{
    return call->finished || call->holds_response;
}

static inline uint64_t call_now(const struct call *call)
{
    return uv_now(call->calls->loop);
}

void call_receive(struct call *call);
/* Only when `outgoing` is NULL. The bytes are copied. */
void call_send(struct call *call, const uint8_t *packed, size_t bytes);
void call_send_message(struct call *call, const void *message);
/* Sends the status; NULL means success. Later calls do nothing. */
void call_finish(struct call *call, const struct error *error);
/* One response, then success. NULL is an empty one. */
void call_respond(struct call *call, const void *message);
/* The same, once the changes that have been made to the database are on the disk. Meanwhile the
 * call is neither polled nor interrupted. */
void call_respond_when_durable(struct call *call, const void *message);
/* Ends a call from outside, and stops its work at once. */
void call_interrupt(struct call *call, const struct error *reason);
void call_end_for_shutdown(struct call *call);
void call_poll(struct call *call);
void calls_poll(struct calls *calls);

/* Copies a message to a buffer of MAX_MESSAGE_BYTES, and returns its size. */
size_t flatten_message(grpc_byte_buffer *message, uint8_t *to);

#endif
