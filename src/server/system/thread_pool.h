/* libuv's thread pool. It is made large enough that the database, the name service and a reload
 * each always find a thread, and clients' bulk work is kept to the rest. */
#ifndef RECURD_SERVER_SYSTEM_THREAD_POOL_H
#define RECURD_SERVER_SYSTEM_THREAD_POOL_H

#include <uv.h>

/* It stays in place until `after`. */
struct bulk_task {
    uv_work_t request;
    uv_work_cb work;
    uv_after_work_cb after;
    struct bulk_queue *queue;
    struct bulk_task *next;
};

/* Each call has at most one task, so this is no longer than the list of calls. */
struct bulk_queue {
    int running;
    struct bulk_task *waiting; /* oldest first */
};

/* Before any thread has started. */
void thread_pool_configure(void);

/* As uv_queue_work, for hashing, reading and writing users' files. */
void bulk_queue_work(struct bulk_queue *queue, uv_loop_t *loop, struct bulk_task *task,
                     uv_work_cb work, uv_after_work_cb after);

#endif
