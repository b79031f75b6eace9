#include "server/system/thread_pool.h"

#include <stdlib.h>

#define MAX_BULK_TASKS 4
/* Those, two lookups of logins, the database, and a reload. */
#define POOL_THREADS "8"

void thread_pool_configure(void)
{
    setenv("UV_THREADPOOL_SIZE", POOL_THREADS, 1);
}

static void task_ended(uv_work_t *request, int status);

static void start_waiting(struct bulk_queue *queue, uv_loop_t *loop)
{
    struct bulk_task *task = queue->waiting;
    if (!task || queue->running == MAX_BULK_TASKS)
        return;
    queue->waiting = task->next;
    queue->running++;
    uv_queue_work(loop, &task->request, task->work, task_ended);
}

static void task_ended(uv_work_t *request, int status)
{
    struct bulk_task *task = (struct bulk_task *)request;
    task->queue->running--;
    start_waiting(task->queue, request->loop);
    task->after(request, status);
}

void bulk_queue_work(struct bulk_queue *queue, uv_loop_t *loop, struct bulk_task *task,
                     uv_work_cb work, uv_after_work_cb after)
{
    *task = (struct bulk_task){task->request, work, after, queue, NULL};
    struct bulk_task **end = &queue->waiting;
    while (*end)
        end = &(*end)->next;
    *end = task;
    start_waiting(queue, loop);
}
