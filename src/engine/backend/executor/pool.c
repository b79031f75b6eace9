/* The threads, and which queue each takes next. */
#include "engine/backend/executor/state.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define STACK_BYTES (512 * KIB)
/* Of ready work, for each core. Every signal costs a core two changes of thread, so one is given
 * for several small steps, and yet before the cores run dry. */
#define FULL_MICROSECONDS 1000
#define LOW_MICROSECONDS 100

struct pool_thread {
    struct executor *executor;
    pthread_t handle;
    clockid_t clock;
    pthread_cond_t woken;
    bool is_woken, is_leaving;
    struct pool_thread *next;
};

size_t pool_thread_bytes(void)
{
    return sizeof(struct pool_thread) + STACK_BYTES;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec used;
    clock_gettime(clock, &used);
    return (uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000;
}

static void unlink_queue(struct call_queue **list, struct call_queue *queue)
{
    while (*list != queue)
        list = &(*list)->next;
    *list = queue->next;
}

static bool is_wide(const struct call_queue *queue)
{
    return queue->expected_microseconds >= WIDE_STEP_MICROSECONDS;
}

/* Short steps go first. Their users' clocks keep them from starving the rest. */
static void make_ready(struct call_queue *queue)
{
    struct call_queue **place = &queue->executor->ready;
    while (*place && (is_wide(queue) || !is_wide(*place)))
        place = &(*place)->next;
    queue->next = *place;
    *place = queue;
    queue->state = QUEUE_READY;
}

static int free_cores(const struct executor *executor)
{
    uint64_t now = monotonic_microseconds();
    int free = executor->backend->threads.cores;
    for (const struct call_queue *at = executor->running; at; at = at->next)
        free -= now - at->started_at < OVERDUE_MICROSECONDS;
    return free;
}

/* For each core. */
static uint64_t ready_microseconds(const struct executor *executor)
{
    uint64_t sum = 0;
    for (const struct call_queue *at = executor->ready; at; at = at->next)
        sum += at->expected_microseconds;
    return sum / (uint64_t)executor->backend->threads.cores;
}

static void wake_first(struct executor *executor)
{
    struct pool_thread *thread = executor->idle;
    executor->idle = thread->next;
    thread->is_woken = true;
    pthread_cond_signal(&thread->woken);
}

static void start_threads(struct executor *executor)
{
    int wanted = 0, free = executor->ready ? free_cores(executor) : 0;
    for (const struct call_queue *at = executor->ready; at && wanted < free; at = at->next)
        wanted++;
    for (; executor->waking < wanted && executor->idle; executor->waking++)
        wake_first(executor);
}

static void count_time(struct call_queue *queue, uint64_t clock)
{
    if (clock <= queue->thread_clock)
        return;
    queue->used_microseconds += clock - queue->thread_clock;
    queue->thread_clock = clock;
}

/* The lock is held before and after. A NULL thread is the back end's own. */
static void run_queue(struct call_queue *queue, struct pool_thread *thread, uint64_t *clock)
{
    struct executor *executor = queue->executor;
    uint64_t position = queue->taken, end = queue->published;
    unlink_queue(&executor->ready, queue);
    queue->next = executor->running;
    executor->running = queue;
    queue->state = QUEUE_RUNNING;
    queue->started_at = monotonic_microseconds();
    queue->thread = thread;
    queue->thread_clock = *clock;
    pthread_mutex_unlock(&executor->lock);
    struct fence *fence = call_queue_run(queue, &position, end);
    if (thread)
        *clock = read_clock(CLOCK_THREAD_CPUTIME_ID);
    pthread_mutex_lock(&executor->lock);
    count_time(queue, *clock);
    unlink_queue(&executor->running, queue);
    queue->thread = NULL;
    queue->state = QUEUE_IDLE;
    if (position < queue->published)
        make_ready(queue);
    queue->taken = position;
    if (fence)
        fence->queue = NULL;
    pthread_cond_broadcast(&executor->progressed);
}

/* The thread that signals is about to take the first ready queue, so that does not count. */
static void signal_if_low(struct executor *executor)
{
    uint64_t cores = (uint64_t)executor->backend->threads.cores;
    uint64_t first = executor->ready ? executor->ready->expected_microseconds / cores : 0;
    if (executor->has_signalled || ready_microseconds(executor) > first + LOW_MICROSECONDS)
        return;
    executor->has_signalled = true;
    pthread_mutex_unlock(&executor->lock);
    eventfd_write(executor->descriptor, 1);
    pthread_mutex_lock(&executor->lock);
}

static void *serve(void *argument)
{
    struct pool_thread *thread = argument;
    struct executor *executor = thread->executor;
    uint64_t clock = 0;
    pthread_mutex_lock(&executor->lock);
    for (;;) {
        while (!thread->is_woken)
            pthread_cond_wait(&thread->woken, &executor->lock);
        if (thread->is_leaving)
            break;
        executor->waking--;
        while (executor->ready && free_cores(executor) > 0) {
            run_queue(executor->ready, thread, &clock);
            signal_if_low(executor);
        }
        thread->is_woken = false;
        thread->next = executor->idle;
        executor->idle = thread;
        pthread_cond_broadcast(&executor->progressed);
    }
    pthread_mutex_unlock(&executor->lock);
    return NULL;
}

bool pool_add_thread(struct executor *executor, struct error *error)
{
    struct pool_thread *thread = malloc(sizeof *thread);
    if (!thread)
        return FAIL_OUT_OF_MEMORY(error);
    *thread = (struct pool_thread){executor, .woken = PTHREAD_COND_INITIALIZER};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failure = pthread_create(&thread->handle, &attributes, serve, thread);
    pthread_attr_destroy(&attributes);
    if (failure) {
        free(thread);
        return FAIL(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                    "Cannot start a thread: %s", strerror(failure));
    }
    pthread_getcpuclockid(thread->handle, &thread->clock);
    pthread_mutex_lock(&executor->lock);
    struct pool_thread **last = &executor->idle;
    while (*last)
        last = &(*last)->next;
    *last = thread;
    pthread_mutex_unlock(&executor->lock);
    return true;
}

void pool_remove_thread(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    while (!executor->idle)
        pthread_cond_wait(&executor->progressed, &executor->lock);
    struct pool_thread *thread = executor->idle;
    thread->is_leaving = true;
    wake_first(executor);
    pthread_mutex_unlock(&executor->lock);
    pthread_join(thread->handle, NULL);
    pthread_cond_destroy(&thread->woken);
    free(thread);
}

static void publish(struct call_queue *queue)
{
    queue->published = queue->added;
    if (queue->state == QUEUE_IDLE && queue->taken < queue->published)
        make_ready(queue);
}

void pool_publish(struct call_queue *queue)
{
    struct executor *executor = queue->executor;
    pthread_mutex_lock(&executor->lock);
    queue->expected_microseconds = executor->expected_microseconds;
    publish(queue);
    start_threads(executor);
    pthread_mutex_unlock(&executor->lock);
}

void pool_wait(struct call_queue *queue, uint64_t taken, const struct fence *fence)
{
    struct executor *executor = queue->executor;
    pthread_mutex_lock(&executor->lock);
    publish(queue);
    while (fence ? fence->queue != NULL : queue->taken < taken) {
        if (queue->state == QUEUE_READY)
            run_queue(queue, NULL, &(uint64_t){0});
        else
            pthread_cond_wait(&executor->progressed, &executor->lock);
    }
    start_threads(executor);
    pthread_mutex_unlock(&executor->lock);
}

int executor_descriptor(const struct executor *executor)
{
    return executor->descriptor;
}

/* A signal that has yet to be written is left for the next time. */
void executor_attend(struct executor *executor)
{
    eventfd_t count;
    pthread_mutex_lock(&executor->lock);
    if (executor->has_signalled && eventfd_read(executor->descriptor, &count) == 0)
        executor->has_signalled = false;
    start_threads(executor);
    pthread_mutex_unlock(&executor->lock);
}

bool executor_is_full(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    int count = 0;
    for (const struct call_queue *at = executor->ready; at; at = at->next)
        count++;
    bool is_full = count > executor->waking && ready_microseconds(executor) >= FULL_MICROSECONDS;
    pthread_mutex_unlock(&executor->lock);
    return is_full;
}

uint64_t call_queue_take_microseconds(struct call_queue *queue)
{
    pthread_mutex_lock(&queue->executor->lock);
    if (queue->thread && monotonic_microseconds() - queue->started_at >= WIDE_STEP_MICROSECONDS)
        count_time(queue, read_clock(queue->thread->clock));
    uint64_t used = queue->used_microseconds;
    queue->used_microseconds = 0;
    pthread_mutex_unlock(&queue->executor->lock);
    return used + queue->executor->backend->threads.take_helpers_time(queue->copy);
}
