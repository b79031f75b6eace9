/* The threads, and which queue each takes next. */
#include "engine/backend/executor/state.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define STACK_BYTES (512 * KIB)
/* A sleeping thread takes about as long to wake as a small step takes. */
#define SPIN_MICROSECONDS 100
/* In favour of a queue whose data is in the taker's cache. */
#define MAX_TIMES_PASSED_OVER 2

struct pool_thread {
    struct executor *executor;
    pthread_t handle;
    clockid_t clock;
    pthread_cond_t woken;
    atomic_bool is_woken;
    bool is_leaving;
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
    queue->times_passed_over = 0;
}

/* For the pool's threads. Short steps leave a core to the back end's own, which also runs them. */
static int free_cores(const struct executor *executor, const struct call_queue *next)
{
    uint64_t now = monotonic_microseconds();
    int cores = executor->backend->threads.cores;
    int free = cores - (executor->backend->is_cpu && !is_wide(next));
    for (const struct call_queue *at = executor->running; at; at = at->next)
        free -= at->thread && now - at->started_at < OVERDUE_MICROSECONDS;
    return free;
}

static struct call_queue *choose_short(struct executor *executor, const struct pool_thread *taker)
{
    struct call_queue *first = executor->ready;
    if (!first || is_wide(first))
        return NULL;
    for (struct call_queue *at = first; at && !is_wide(at); at = at->next)
        if (at->last_thread == taker)
            return at == first || first->times_passed_over++ < MAX_TIMES_PASSED_OVER ? at : first;
    return first;
}

static struct call_queue *choose(struct executor *executor, const struct pool_thread *taker)
{
    struct call_queue *next = executor->ready;
    if (next && !is_wide(next) && free_cores(executor, next) > 0)
        return choose_short(executor, taker);
    while (next && !is_wide(next))
        next = next->next;
    return next && free_cores(executor, next) > 0 ? next : NULL;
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
    int wanted = 0;
    for (const struct call_queue *at = executor->ready; at; at = at->next)
        wanted += wanted < free_cores(executor, at);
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
static void run_queue(struct call_queue *queue, struct pool_thread *thread)
{
    struct executor *executor = queue->executor;
    uint64_t position = queue->taken, end = queue->published;
    unlink_queue(&executor->ready, queue);
    queue->next = executor->running;
    executor->running = queue;
    queue->state = QUEUE_RUNNING;
    queue->started_at = monotonic_microseconds();
    queue->last_thread = queue->thread = thread;
    queue->thread_clock = read_clock(CLOCK_THREAD_CPUTIME_ID);
    pthread_mutex_unlock(&executor->lock);
    struct fence *fence = call_queue_run(queue, &position, end);
    uint64_t clock = read_clock(CLOCK_THREAD_CPUTIME_ID);
    pthread_mutex_lock(&executor->lock);
    count_time(queue, clock);
    executor->has_news = true;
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

static void signal_news(struct executor *executor)
{
    if (!executor->is_listening)
        return;
    executor->is_listening = false;
    executor->has_signalled = true;
    pthread_mutex_unlock(&executor->lock);
    eventfd_write(executor->descriptor, 1);
    pthread_mutex_lock(&executor->lock);
}

static void spin(struct pool_thread *thread)
{
    pthread_mutex_unlock(&thread->executor->lock);
    uint64_t deadline = monotonic_microseconds() + SPIN_MICROSECONDS;
    while (!thread->is_woken && monotonic_microseconds() < deadline)
        sched_yield();
    pthread_mutex_lock(&thread->executor->lock);
}

static void *serve(void *argument)
{
    struct pool_thread *thread = argument;
    struct executor *executor = thread->executor;
    pthread_mutex_lock(&executor->lock);
    for (;;) {
        while (!thread->is_woken)
            pthread_cond_wait(&thread->woken, &executor->lock);
        if (thread->is_leaving)
            break;
        executor->waking--;
        bool expects_more = false;
        for (struct call_queue *queue; (queue = choose(executor, thread));) {
            expects_more = executor->backend->is_cpu && !is_wide(queue);
            run_queue(queue, thread);
            signal_news(executor);
        }
        thread->is_woken = false;
        thread->next = executor->idle;
        executor->idle = thread;
        pthread_cond_broadcast(&executor->progressed);
        if (expects_more)
            spin(thread);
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
        if (queue->state != QUEUE_READY) {
            pthread_cond_wait(&executor->progressed, &executor->lock);
            continue;
        }
        /* Its caller is charged for the wait. */
        uint64_t used = queue->used_microseconds;
        run_queue(queue, NULL);
        queue->used_microseconds = used;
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
    executor->has_news = executor->is_listening = false;
    start_threads(executor);
    pthread_mutex_unlock(&executor->lock);
}

bool executor_help(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    struct call_queue *queue = choose_short(executor, NULL);
    if (queue)
        run_queue(queue, NULL);
    bool has_news = executor->has_news;
    executor->is_listening = !has_news;
    pthread_mutex_unlock(&executor->lock);
    return has_news;
}

bool executor_is_full(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    int wide = 0;
    for (const struct call_queue *at = executor->ready; at; at = at->next)
        wide += is_wide(at);
    bool is_full = wide > executor->waking;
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
