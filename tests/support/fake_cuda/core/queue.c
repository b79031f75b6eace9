/* Work waits here until the host synchronises with it. Unfinished work is therefore exactly the
 * work the host may not assume is done, and a vector clock says which of it is ordered. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/sim.h"

struct queue {
    bool open;
    bool blocking; /* takes turns with the default stream */
    struct sim_work *first, *last;
    struct sim_clock clock; /* what the next work will come after */
    uint64_t operations;
};

static struct queue queues[SIM_MAX_STREAMS] = {[SIM_DEFAULT_STREAM] = {.open = true}};
static int queues_used = 1;
/* One numbering for all streams, so an old clock says nothing about a reused queue's work. */
static uint64_t last_sequence;

static uint64_t sequence_of(const struct sim_work *work)
{
    return work->clock.after[work->stream];
}

static bool precedes(const struct sim_work *work, const struct sim_clock *clock)
{
    return work && sequence_of(work) <= clock->after[work->stream];
}

static void merge(struct sim_clock *into, const struct sim_clock *from)
{
    for (int stream = 0; stream < queues_used; stream++)
        if (into->after[stream] < from->after[stream])
            into->after[stream] = from->after[stream];
}

/* A destroyed stream's work stays queued, as it would stay running. */
static void close_stream(void *object)
{
    int stream = ((struct sim_stream *)object)->index;
    queues[stream].open = false;
    sim_discard_capture(stream);
}

int sim_open_stream(bool blocking, CUstream *handle)
{
    int index = 0;
    while (index < SIM_MAX_STREAMS && (queues[index].open || queues[index].first))
        index++;
    SIM_MODELS(index < SIM_MAX_STREAMS, -1, "more than %d streams", SIM_MAX_STREAMS - 1);
    queues[index] = (struct queue){.open = true, .blocking = blocking};
    if (index == queues_used)
        queues_used++;
    struct sim_stream *stream = sim_create(SIM_STREAM, sizeof *stream, 1);
    stream->object.release = close_stream;
    stream->index = index;
    *handle = sim_handle(stream);
    return index;
}

int sim_find_stream(CUstream handle)
{
    if (!handle || handle == CU_STREAM_LEGACY)
        return SIM_DEFAULT_STREAM;
    const struct sim_stream *stream = sim_find(SIM_STREAM, handle);
    return stream ? stream->index : -1;
}

bool sim_is_blocking(int stream)
{
    return queues[stream].blocking;
}

struct sim_clock sim_stream_clock(int stream)
{
    struct sim_clock clock = queues[stream].clock;
    if (queues[stream].blocking)
        merge(&clock, &queues[SIM_DEFAULT_STREAM].clock);
    for (int other = 0; stream == SIM_DEFAULT_STREAM && other < queues_used; other++)
        if (queues[other].blocking)
            merge(&clock, &queues[other].clock);
    return clock;
}

uint64_t sim_stream_operations(int stream)
{
    return queues[stream].operations;
}

void sim_stream_wait(int stream, const struct sim_clock *clock)
{
    merge(&queues[stream].clock, clock);
}

void *sim_use(struct sim_work *work, const char *name, uint64_t address, size_t bytes,
              enum sim_mode mode)
{
    if (work->has_bad_pointer)
        return NULL;
    const struct sim_allocation *allocation = sim_find_memory(address);
    work->has_bad_pointer = true;
    SIM_REQUIRE(allocation, NULL, "%s (%#" PRIx64 ") is %s", name, address,
                sim_is_device_address((void *)(uintptr_t)address)
                    ? "freed, or outside every allocation"
                    : "not a device address");
    uint64_t offset = address - allocation->object.address;
    SIM_REQUIRE(bytes <= allocation->object.span - offset, NULL,
                "%s overruns its allocation: %zu bytes at offset %" PRIu64 " of %" PRIu64, name,
                bytes, offset, allocation->object.span);
    for (size_t i = offset / SIM_GRANULE_BYTES;
         allocation->granules && i * SIM_GRANULE_BYTES < offset + bytes; i++)
        SIM_REQUIRE(allocation->granules[i].accessible, NULL, "%s reaches memory that %s", name,
                    allocation->granules[i].pages ? "cuMemSetAccess has not opened"
                                                  : "is not mapped");
    work->has_bad_pointer = false;
    work->accesses[work->access_count++] = (struct sim_access){name, address, bytes, mode};
    return allocation->bytes + offset;
}

bool sim_overlap(const struct sim_access *a, const struct sim_access *b)
{
    return a->address < b->address + b->bytes && b->address < a->address + a->bytes;
}

static bool report_race(const struct sim_work *work, const struct sim_work *other)
{
    for (int i = 0; i < work->access_count; i++) {
        for (int j = 0; j < other->access_count; j++) {
            const struct sim_access *ours = &work->accesses[i], *theirs = &other->accesses[j];
            if (sim_overlap(ours, theirs) &&
                (ours->mode == SIM_WRITES || theirs->mode == SIM_WRITES)) {
                sim_violation("%s races with %s of an unfinished %s on another stream", ours->name,
                              theirs->name, other->call);
                return true;
            }
        }
    }
    return false;
}

static void check_for_races(const struct sim_work *work)
{
    for (int stream = 0; stream < queues_used; stream++)
        for (const struct sim_work *other = queues[stream].last;
             other && !precedes(other, &work->clock); other = other->previous)
            if (report_race(work, other))
                return;
}

bool sim_has_unordered_compute(int stream)
{
    struct sim_clock clock = sim_stream_clock(stream);
    for (int other = 0; other < queues_used; other++)
        for (const struct sim_work *work = queues[other].last; work && !precedes(work, &clock);
             work = work->previous)
            if (work->computes)
                return true;
    return false;
}

void sim_enqueue(int stream, const struct sim_work *work, void *job)
{
    if (work->on_queuing)
        work->on_queuing(job, stream);
    struct queue *queue = &queues[stream];
    queue->clock = sim_stream_clock(stream);
    queue->clock.after[stream] = ++last_sequence;
    queue->operations++;

    struct sim_work *queued = sim_calloc(sizeof *queued);
    *queued = *work;
    queued->next = NULL;
    queued->job = job;
    queued->stream = stream;
    queued->clock = queue->clock;
    check_for_races(queued);

    queued->previous = queue->last;
    *(queue->last ? &queue->last->next : &queue->first) = queued;
    queue->last = queued;
}

const struct sim_work *sim_next_pending(const struct sim_work *work)
{
    if (work && work->next)
        return work->next;
    for (int stream = work ? work->stream + 1 : 0; stream < queues_used; stream++)
        if (queues[stream].first)
            return queues[stream].first;
    return NULL;
}

bool sim_has_reached(const struct sim_clock *clock)
{
    for (int stream = 0; stream < queues_used; stream++)
        if (precedes(queues[stream].first, clock))
            return false;
    return true;
}

static bool is_ready(const struct sim_work *work)
{
    for (int stream = 0; stream < queues_used; stream++)
        if (stream != work->stream && precedes(queues[stream].first, &work->clock))
            return false;
    return true;
}

/* Of the legal orders, the one least like the order of the calls shows a missing wait best. */
static struct queue *latest_ready(const struct sim_clock *clock)
{
    struct queue *latest = NULL;
    for (struct queue *queue = queues; queue < queues + queues_used; queue++)
        if (precedes(queue->first, clock) && is_ready(queue->first) &&
            (!latest || sequence_of(queue->first) > sequence_of(latest->first)))
            latest = queue;
    return latest;
}

static struct sim_work *take_first(struct queue *queue)
{
    struct sim_work *work = queue->first;
    queue->first = work->next;
    *(work->next ? &work->next->previous : &queue->last) = NULL;
    return work;
}

static void free_work(struct sim_work *work)
{
    free(work->job);
    free(work);
}

void sim_finish(const struct sim_clock *clock)
{
    const char *caller = sim.call;
    sim_outlast_stall(clock);
    for (struct queue *queue = latest_ready(clock); queue; queue = latest_ready(clock)) {
        struct sim_work *work = take_first(queue);
        sim.call = work->call;
        work->run(work->job);
        free_work(work);
    }
    sim.call = caller;
}

bool sim_finish_users(uint64_t address, uint64_t bytes)
{
    struct sim_access whole = {.address = address, .bytes = bytes};
    struct sim_clock clock = {0};
    for (const struct sim_work *work = sim_next_pending(NULL); work; work = sim_next_pending(work))
        for (int i = 0; i < work->access_count; i++)
            if (sim_overlap(&work->accesses[i], &whole))
                merge(&clock, &work->clock);
    bool were_any = !sim_has_reached(&clock);
    sim_finish(&clock);
    return were_any;
}

void sim_finish_all(void)
{
    struct sim_clock clock = {0};
    for (int stream = 0; stream < queues_used; stream++)
        merge(&clock, &queues[stream].clock);
    sim_finish(&clock);
}

void sim_abandon_all(void)
{
    for (struct queue *queue = queues; queue < queues + queues_used; queue++)
        while (queue->first)
            free_work(take_first(queue));
}
