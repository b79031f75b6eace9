/* Stands in for a back end's calls: each goes into the selected queue, or is made at once. */
#include "engine/backend/executor/state.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MAX_DEFERRED_COPIES 8
#define MAX_DEFERRED_COLUMNS 16

void use_functions_of(struct backend *backend, const struct backend *other)
{
    backend->upload = other->upload;
    backend->download = other->download;
    backend->clear = other->clear;
    backend->copy_directly = other->copy_directly;
    backend->cut_batches = other->cut_batches;
    backend->execute = other->execute;
    backend->create_fence = other->create_fence;
    backend->destroy_fence = other->destroy_fence;
    backend->place_fence = other->place_fence;
    backend->wait = other->wait;
    backend->streams.poll = other->streams.poll;
    backend->graphs.begin_capture = other->graphs.begin_capture;
    backend->graphs.launch = other->graphs.launch;
    backend->graphs.create_timed_fence = other->graphs.create_timed_fence;
    backend->graphs.microseconds_between = other->graphs.microseconds_between;
}

void counts_move(struct device_counts *to, struct device_counts *from)
{
    for (int i = 0; i < FEATURE_COUNT; i++)
        to->uses[i] += from->uses[i];
    to->fallbacks += from->fallbacks;
    to->unsupported += from->unsupported;
    *from = (struct device_counts){0};
}

void executor_select(struct executor *executor, struct call_queue *queue)
{
    executor->selected = queue;
    executor->hands_over = false;
}

void executor_hand_over(struct executor *executor, uint64_t expected_microseconds)
{
    executor->hands_over = true;
    executor->expected_microseconds = expected_microseconds;
}

bool executor_is_deferring(const struct executor *executor)
{
    const struct call_queue *queue = executor->selected;
    return queue && (executor->hands_over || queue->taken < queue->added || queue->has_failed);
}

void executor_defer(struct executor *executor, deferred_call *call, const void *arguments,
                    size_t bytes)
{
    call_queue_add(executor->selected, (struct entry){.call = call}, arguments, bytes);
}

/* False if the call is to be made at once. */
static bool defer(struct backend *backend, deferred_call *call, const void *arguments, size_t bytes)
{
    bool defers = executor_is_deferring(backend->streams.executor);
    if (defers)
        executor_defer(backend->streams.executor, call, arguments, bytes);
    return defers;
}

static const struct backend *direct(const struct backend *backend)
{
    return &backend->streams.executor->direct;
}

struct transfer {
    struct span span;
    void *host;
    size_t bytes;
};

static bool upload_later(struct backend *copy, const void *arguments, struct error *error)
{
    const struct transfer *transfer = arguments;
    return copy->upload(copy, transfer->span, transfer->host, transfer->bytes, error);
}

/* An upload may overtake. So only a step's own is deferred, whose memory is sure to last. */
static bool upload(struct backend *backend, struct span to, const void *from, size_t bytes,
                   struct error *error)
{
    struct transfer transfer = {to, (void *)from, bytes};
    return (backend->streams.executor->hands_over &&
            defer(backend, upload_later, &transfer, sizeof transfer)) ||
           direct(backend)->upload(backend, to, from, bytes, error);
}

static bool download_later(struct backend *copy, const void *arguments, struct error *error)
{
    const struct transfer *transfer = arguments;
    return copy->download(copy, transfer->host, transfer->span, transfer->bytes, error);
}

static bool download(struct backend *backend, void *to, struct span from, size_t bytes,
                     struct error *error)
{
    struct transfer transfer = {from, to, bytes};
    return defer(backend, download_later, &transfer, sizeof transfer) ||
           direct(backend)->download(backend, to, from, bytes, error);
}

static bool clear_later(struct backend *copy, const void *arguments, struct error *error)
{
    const struct transfer *transfer = arguments;
    return copy->clear(copy, transfer->span, transfer->bytes, error);
}

static bool clear(struct backend *backend, struct span span, size_t bytes, struct error *error)
{
    struct transfer transfer = {span, NULL, bytes};
    return defer(backend, clear_later, &transfer, sizeof transfer) ||
           direct(backend)->clear(backend, span, bytes, error);
}

struct copies {
    int count;
    struct copy copies[MAX_DEFERRED_COPIES];
};

static bool copy_later(struct backend *copy, const void *arguments, struct error *error)
{
    const struct copies *some = arguments;
    return copy->copy_directly(copy, some->copies, some->count, error);
}

static bool copy_directly(struct backend *backend, const struct copy *copies, int count,
                          struct error *error)
{
    struct executor *executor = backend->streams.executor;
    if (!executor_is_deferring(executor))
        return direct(backend)->copy_directly(backend, copies, count, error);
    for (int first = 0; first < count; first += MAX_DEFERRED_COPIES) {
        struct copies some = {.count = LESSER(count - first, MAX_DEFERRED_COPIES)};
        memcpy(some.copies, copies + first, (size_t)some.count * sizeof *copies);
        executor_defer(executor, copy_later, &some, sizeof some);
    }
    return true;
}

struct cutting {
    struct cut cut;
    uint32_t steps;
    struct span inputs;
    struct cut_column columns[MAX_DEFERRED_COLUMNS];
};

static bool cut_later(struct backend *copy, const void *arguments, struct error *error)
{
    const struct cutting *some = arguments;
    struct cut cut = some->cut;
    cut.columns = some->columns;
    return copy->cut_batches(copy, &cut, some->steps, some->inputs, error);
}

static bool cut_batches(struct backend *backend, const struct cut *cut, uint32_t steps,
                        struct span inputs, struct error *error)
{
    struct executor *executor = backend->streams.executor;
    if (!executor_is_deferring(executor))
        return direct(backend)->cut_batches(backend, cut, steps, inputs, error);
    for (uint32_t first = 0; first < cut->column_count; first += MAX_DEFERRED_COLUMNS) {
        struct cutting some = {*cut, steps, .inputs = inputs};
        some.cut.column_count = LESSER(cut->column_count - first, MAX_DEFERRED_COLUMNS);
        memcpy(some.columns, cut->columns + first, some.cut.column_count * sizeof *cut->columns);
        executor_defer(executor, cut_later, &some, sizeof some);
    }
    return true;
}

struct execution {
    struct instruction instruction;
    struct span scratch, operands[MAX_OPERANDS];
};

static bool execute_later(struct backend *copy, const void *arguments, struct error *error)
{
    const struct execution *it = arguments;
    return copy->execute(copy, &it->instruction, it->operands, it->scratch, error);
}

static bool execute(struct backend *backend, const struct instruction *instruction,
                    const struct span *operands, struct span scratch, struct error *error)
{
    struct executor *executor = backend->streams.executor;
    if (!executor_is_deferring(executor))
        return direct(backend)->execute(backend, instruction, operands, scratch, error);
    struct execution execution = {*instruction, .scratch = scratch};
    size_t bytes = (size_t)instruction->operand_count * sizeof *operands;
    memcpy(execution.operands, operands, bytes);
    executor_defer(executor, execute_later, &execution,
                   offsetof(struct execution, operands) + bytes);
    return true;
}

/* Empties the selected queue, and reports a failure in it once. */
static bool drain(struct executor *executor, struct error *error)
{
    struct call_queue *queue = executor->selected;
    executor->hands_over = false;
    if (!executor_is_deferring(executor))
        return true;
    call_queue_wait(queue);
    if (!queue->has_failed)
        return true;
    *error = queue->failure;
    queue->has_failed = false;
    return false;
}

/* A graph may be destroyed at any time, so these two are never deferred. */
static bool begin_capture(struct backend *backend, struct error *error)
{
    return drain(backend->streams.executor, error) &&
           direct(backend)->graphs.begin_capture(backend, error);
}

static bool launch(struct backend *backend, void *graph, struct error *error)
{
    return drain(backend->streams.executor, error) &&
           direct(backend)->graphs.launch(backend, graph, error);
}

static bool wrap_fence(struct backend *backend,
                       bool (*create)(struct backend *backend, void **fence, struct error *error),
                       void **made, struct error *error)
{
    struct fence *fence = calloc(1, sizeof *fence);
    if (!fence)
        return FAIL_OUT_OF_MEMORY(error);
    if (!create(backend, &fence->inner, error)) {
        free(fence);
        return false;
    }
    *made = fence;
    return true;
}

static bool create_fence(struct backend *backend, void **made, struct error *error)
{
    return wrap_fence(backend, direct(backend)->create_fence, made, error);
}

static bool create_timed_fence(struct backend *backend, void **made, struct error *error)
{
    return wrap_fence(backend, direct(backend)->graphs.create_timed_fence, made, error);
}

static double microseconds_between(struct backend *backend, void *first, void *second)
{
    const struct fence *from = first, *to = second;
    if (from->queue || to->queue)
        return -1;
    return direct(backend)->graphs.microseconds_between(backend, from->inner, to->inner);
}

static void await_queue(struct backend *backend, struct fence *fence)
{
    struct call_queue *queue = fence->queue;
    if (queue)
        pool_wait(queue, 0, fence);
    if (!fence->was_deferred)
        return;
    fence->was_deferred = false;
    if (fence->counts.fallbacks > 0)
        memcpy(backend->last_fallback, fence->last_fallback, sizeof fence->last_fallback);
    counts_move(&backend->counts, &fence->counts);
}

static void destroy_fence(struct backend *backend, void *destroyed)
{
    struct fence *fence = destroyed;
    await_queue(backend, fence);
    if (fence->inner)
        direct(backend)->destroy_fence(backend, fence->inner);
    free(fence);
}

static bool place_fence(struct backend *backend, void *placed, struct error *error)
{
    struct executor *executor = backend->streams.executor;
    struct fence *fence = placed;
    await_queue(backend, fence);
    fence->failure.code = ERROR_NONE;
    if (!executor_is_deferring(executor))
        return direct(backend)->place_fence(backend, fence->inner, error);
    call_queue_add(executor->selected, (struct entry){.fence = fence}, NULL, 0);
    fence->queue = executor->selected;
    fence->was_deferred = true;
    executor->hands_over = false;
    pool_publish(executor->selected);
    return true;
}

static enum fence_state poll_fence(struct backend *backend, void *polled)
{
    const struct fence *fence = polled;
    if (fence->queue)
        return FENCE_PENDING;
    return fence->failure.code != ERROR_NONE ? FENCE_FAILED
                                             : direct(backend)->streams.poll(backend, fence->inner);
}

/* The steps behind one that has failed are skipped, and their owner will not wait for them. */
static void forget_failure(struct executor *executor, uint64_t serial)
{
    for (struct call_queue *queue = executor->queues; queue; queue = queue->next_open) {
        if (queue->serial != serial)
            continue;
        call_queue_wait(queue);
        queue->has_failed = false;
    }
}

static bool wait_for(struct backend *backend, void *awaited, struct error *error)
{
    struct fence *fence = awaited;
    if (!fence)
        return drain(backend->streams.executor, error) &&
               direct(backend)->wait(backend, NULL, error);
    await_queue(backend, fence);
    if (fence->failure.code == ERROR_NONE)
        return direct(backend)->wait(backend, fence->inner, error);
    *error = fence->failure;
    forget_failure(backend->streams.executor, fence->failed_queue);
    return false;
}

bool executor_open(struct backend *backend, struct error *error)
{
    static const struct backend deferring = {
        .upload = upload,
        .download = download,
        .clear = clear,
        .copy_directly = copy_directly,
        .cut_batches = cut_batches,
        .execute = execute,
        .create_fence = create_fence,
        .destroy_fence = destroy_fence,
        .place_fence = place_fence,
        .wait = wait_for,
        .streams.poll = poll_fence,
        .graphs = {.begin_capture = begin_capture,
                   .launch = launch,
                   .create_timed_fence = create_timed_fence,
                   .microseconds_between = microseconds_between}};
    struct executor *executor = malloc(sizeof *executor);
    if (!executor)
        return FAIL_OUT_OF_MEMORY(error);
    *executor = (struct executor){backend, .descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                  .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                  .progressed = PTHREAD_COND_INITIALIZER};
    if (executor->descriptor < 0) {
        error_set(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                  "Cannot open a descriptor: %s", strerror(errno));
        free(executor);
        return false;
    }
    use_functions_of(&executor->direct, backend);
    use_functions_of(backend, &deferring);
    backend->streams.executor = executor;
    return true;
}

void executor_close(struct backend *backend)
{
    struct executor *executor = backend->streams.executor;
    if (!executor)
        return;
    use_functions_of(backend, &executor->direct);
    backend->streams.executor = NULL;
    close(executor->descriptor);
    free(executor);
}
