/* Threads that make a back end's calls, so that its own thread need not wait for them: the CPU's
 * arithmetic, and a step of more kernels than a GPU's driver will queue.
 *
 * A stream may be given a call queue, which adds one thread to a pool. A step that is handed over
 * goes into the queue, and so does every later call on that stream until the queue is empty. A
 * fence makes the queue ready. Any thread takes a ready queue and makes its calls, up to that
 * fence, on the queue's own copy of the back end. Whoever waits for a queue that no thread has
 * taken makes the calls itself.
 *
 * Only `cores` threads run at once, but one that has been at it for 10 ms no longer counts. So
 * short steps are not interrupted, and do not wait for long ones. On the CPU, short steps get one
 * thread fewer, since the back end's own runs them too: no thread then has to sleep or be woken.
 *
 * The threads touch nothing but what the calls name. All of these functions are for the back end's
 * own thread. */
#ifndef RECURD_ENGINE_BACKEND_EXECUTOR_EXECUTOR_H
#define RECURD_ENGINE_BACKEND_EXECUTOR_EXECUTOR_H

#include "engine/backend/backend.h"

#define OVERDUE_MICROSECONDS 10000
/* A step that takes less stays on one core while there are longer ones. */
#define WIDE_STEP_MICROSECONDS 1000

struct call_queue;

/* Becomes `backend->streams.executor`, and takes over the back end's calls. No fence may exist. */
bool executor_open(struct backend *backend, struct error *error);
/* Once every queue has been closed and every fence destroyed. */
void executor_close(struct backend *backend);

/* For the ledger: the queue, a thread's stack, and the copy of the back end. */
struct charge call_queue_charge(const struct backend *backend);
struct call_queue *call_queue_open(struct executor *executor, void *stream, struct error *error);
/* Until all its calls have been made. */
void call_queue_wait(struct call_queue *queue);
/* Waits for it first. It must not stay selected. */
void call_queue_close(struct call_queue *queue);
/* Of the stream that has just been selected; NULL if it has none. */
void executor_select(struct executor *executor, struct call_queue *queue);

/* The selected queue is to take all calls up to the next fence, even if it is empty. */
void executor_hand_over(struct executor *executor, uint64_t expected_microseconds);
/* Whether a call would now go into the selected queue. */
bool executor_is_deferring(const struct executor *executor);

typedef bool deferred_call(struct backend *copy, const void *arguments, struct error *error);
/* Copies the arguments. After a call has failed the rest are skipped, until a wait has said so. */
void executor_defer(struct executor *executor, deferred_call *call, const void *arguments,
                    size_t bytes);

/* For when its caller has nothing else to do: runs a short step, if one is ready. False if no step
 * has ended since the executor was attended to. The descriptor then becomes readable when one does.
 */
bool executor_help(struct executor *executor);
int executor_descriptor(const struct executor *executor);
/* Clears that, and starts the queues that have waited for overdue ones. */
void executor_attend(struct executor *executor);
/* Whether a wide step is waiting for a core. */
bool executor_is_full(struct executor *executor);
/* The core time that its thread has used since the last call, also in a step that goes on. */
uint64_t call_queue_take_microseconds(struct call_queue *queue);

#endif
