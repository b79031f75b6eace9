/* A ring of calls, which one thread adds to while another makes them. */
#include "engine/backend/executor/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* For each step in flight: the step itself, and a copy of each of its outputs. */
#define RING_BYTES_PER_STEP (32 * KIB)

static size_t ring_bytes(const struct backend *backend)
{
    return RING_BYTES_PER_STEP * (size_t)backend->steps_in_flight;
}

struct charge call_queue_charge(const struct backend *backend)
{
    struct charge charge = backend->threads.copy_charge;
    charge.host_bytes += sizeof(struct call_queue) + ring_bytes(backend) + pool_thread_bytes();
    return charge;
}

static void destroy(struct call_queue *queue)
{
    if (queue->copy)
        queue->executor->backend->threads.destroy_copy(queue->copy);
    free(queue->ring);
    free(queue);
}

struct call_queue *call_queue_open(struct executor *executor, void *stream, struct error *error)
{
    struct backend *backend = executor->backend;
    struct call_queue *queue = calloc(1, sizeof *queue);
    if (!queue) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    queue->executor = executor;
    queue->ring_bytes = ring_bytes(backend);
    queue->ring = aligned_alloc(alignof(struct entry), queue->ring_bytes);
    if (queue->ring)
        queue->copy = backend->threads.copy(backend, stream, error);
    else
        (void)FAIL_OUT_OF_MEMORY(error);
    if (!queue->copy || !pool_add_thread(executor, error)) {
        destroy(queue);
        return NULL;
    }
    use_functions_of(queue->copy, &executor->direct);
    queue->copy->counts = (struct device_counts){0};
    queue->serial = ++executor->queues_opened;
    queue->next_open = executor->queues;
    return executor->queues = queue;
}

void call_queue_wait(struct call_queue *queue)
{
    pool_wait(queue, queue->added, NULL);
}

void call_queue_close(struct call_queue *queue)
{
    struct executor *executor = queue->executor;
    call_queue_wait(queue);
    pool_remove_thread(executor);
    struct call_queue **link = &executor->queues;
    while (*link != queue)
        link = &(*link)->next_open;
    *link = queue->next_open;
    destroy(queue);
}

static struct entry *entry_at(const struct call_queue *queue, uint64_t position)
{
    return (struct entry *)(queue->ring + position % queue->ring_bytes);
}

static struct entry *append(struct call_queue *queue, struct entry entry)
{
    if (queue->added + entry.bytes > queue->taken + queue->ring_bytes)
        pool_wait(queue, queue->added + entry.bytes - queue->ring_bytes, NULL);
    struct entry *added = entry_at(queue, queue->added);
    *added = entry;
    queue->added += entry.bytes;
    return added;
}

void call_queue_add(struct call_queue *queue, struct entry entry, const void *arguments,
                    size_t bytes)
{
    entry.bytes = sizeof entry + ROUND_UP(bytes, sizeof entry);
    assert(entry.bytes <= queue->ring_bytes);
    size_t left = queue->ring_bytes - queue->added % queue->ring_bytes;
    if (left < entry.bytes)
        append(queue, (struct entry){.bytes = left});
    struct entry *added = append(queue, entry);
    if (bytes > 0)
        memcpy(added + 1, arguments, bytes);
}

/* What was queued before the failure may still use memory that its owner is about to free. */
static void fail(struct call_queue *queue)
{
    struct error ignored;
    queue->copy->wait(queue->copy, NULL, &ignored);
    queue->has_failed = true;
}

static void reach(struct call_queue *queue, struct fence *fence)
{
    struct backend *copy = queue->copy;
    if (!queue->has_failed && !copy->place_fence(copy, fence->inner, &queue->failure))
        fail(queue);
    if (queue->has_failed) {
        fence->failure = queue->failure;
        fence->failed_queue = queue->serial;
    }
    counts_move(&fence->counts, &copy->counts);
    if (fence->counts.fallbacks > 0)
        memcpy(fence->last_fallback, copy->last_fallback, sizeof fence->last_fallback);
}

struct fence *call_queue_run(struct call_queue *queue, uint64_t *position, uint64_t end)
{
    struct backend *copy = queue->copy;
    if (!queue->has_failed && !copy->threads.enter(copy, &queue->failure))
        fail(queue);
    while (*position < end) {
        const struct entry *entry = entry_at(queue, *position);
        *position += entry->bytes;
        if (entry->fence) {
            reach(queue, entry->fence);
            return entry->fence;
        }
        if (entry->call && !queue->has_failed && !entry->call(copy, entry + 1, &queue->failure))
            fail(queue);
    }
    return NULL;
}
