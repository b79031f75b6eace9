/* What the executor's files share. */
#ifndef RECURD_ENGINE_BACKEND_EXECUTOR_STATE_H
#define RECURD_ENGINE_BACKEND_EXECUTOR_STATE_H

#include "engine/backend/executor/executor.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

struct fence {
    void *inner;                        /* the back end's own */
    _Atomic(struct call_queue *) queue; /* that has yet to reach it */
    bool was_deferred;                  /* and what follows has not been collected */
    /* Left by the thread that reached it. */
    struct error failure;
    uint64_t failed_queue; /* its serial */
    struct device_counts counts;
    char last_fallback[sizeof((struct backend *)0)->last_fallback];
};

/* Its arguments follow it. With neither a call nor a fence it only fills the end of the ring. */
struct entry {
    deferred_call *call;
    struct fence *fence;
    alignas(16) size_t bytes; /* with these; a multiple of this structure's size */
};

enum queue_state {
    QUEUE_IDLE,
    QUEUE_READY,
    QUEUE_RUNNING
};

struct call_queue {
    struct executor *executor;
    struct call_queue *next_open;
    uint64_t serial;
    struct backend *copy;
    uint8_t *ring;
    size_t ring_bytes;
    uint64_t added;     /* bytes, ever, like the next two */
    uint64_t published; /* from here on, written under the executor's lock */
    _Atomic uint64_t taken;
    atomic_bool has_failed;
    enum queue_state state;
    uint64_t expected_microseconds, started_at;
    struct pool_thread *thread;            /* that is running it; NULL for the back end's own */
    const struct pool_thread *last_thread; /* only to compare with */
    int times_passed_over;
    uint64_t used_microseconds, thread_clock;
    struct call_queue *next; /* among the ready or the running */
    struct error failure;    /* belongs to whoever runs it */
};

struct executor {
    struct backend *backend;
    struct backend direct; /* only its functions, as they were */
    struct call_queue *queues, *selected;
    uint64_t queues_opened;
    bool hands_over;
    uint64_t expected_microseconds;
    int descriptor;

    pthread_mutex_t lock;
    pthread_cond_t progressed;
    struct call_queue *ready, *running;
    struct pool_thread *idle; /* the last to have worked comes first */
    int waking;               /* threads that have been told to look for a queue */
    bool has_news;            /* a queue has run since the executor was attended to */
    bool is_listening, has_signalled;
};

/* deferral.c */
void use_functions_of(struct backend *backend, const struct backend *other);
/* Those that a back end raises as it executes. */
void counts_move(struct device_counts *to, struct device_counts *from);

/* pool.c */
size_t pool_thread_bytes(void);
bool pool_add_thread(struct executor *executor, struct error *error);
/* A queue must just have been emptied for good, so that there is one to spare. */
void pool_remove_thread(struct executor *executor);
/* Lets a thread take all that has been added. */
void pool_publish(struct call_queue *queue);
/* Until so many of its bytes have been taken, or with a fence until that has been reached. */
void pool_wait(struct call_queue *queue, uint64_t taken, const struct fence *fence);

/* call_queue.c */
void call_queue_add(struct call_queue *queue, struct entry entry, const void *arguments,
                    size_t bytes);
/* Makes the calls from `*position`, up to `end` or to a fence, which it returns. */
struct fence *call_queue_run(struct call_queue *queue, uint64_t *position, uint64_t end);

#endif
