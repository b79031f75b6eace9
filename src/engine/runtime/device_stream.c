#include "engine/runtime/device_stream.h"

#include "base/log.h"
#include "engine/backend/executor/executor.h"
#include "engine/runtime/step_cost.h"

/* After a lack of memory. */
#define TRIES_TO_SKIP 256

static struct charge charge_of(const struct backend *backend)
{
    const struct device_streams *streams = &backend->streams;
    struct charge charge = streams->handle_charge;
    charge.device_bytes += streams->scratch_bytes;
    charge.host_bytes += growth_takes_host_memory(&backend->memory) ? streams->scratch_bytes : 0;
    return charge;
}

static void select_own_or_shared(const struct device_stream *stream)
{
    struct device_streams *streams = &stream->backend->streams;
    streams->select(stream->backend, stream->own);
    if (streams->executor)
        executor_select(streams->executor, stream->calls);
}

void device_stream_settle(struct device_stream *stream)
{
    struct backend *backend = stream->backend;
    struct device_streams *streams = &backend->streams;
    struct error ignored;
    if (!uses_speedup(backend, FEATURE_STREAMS) ||
        (!stream->own && stream->shared_run != streams->shared.run))
        return;
    if (stream->calls)
        call_queue_wait(stream->calls);
    streams->select(backend, stream->own);
    if (streams->executor)
        executor_select(streams->executor, NULL);
    backend->wait(backend, NULL, &ignored);
}

/* Memory that is no workspace's may be in use on any stream. */
static void settle(struct device_memory *memory, const struct budget *budget)
{
    struct device_stream *all = ((struct backend *)memory)->streams.all, *owner = all;
    while (owner && owner->budget != budget)
        owner = owner->next;
    for (struct device_stream *at = owner ? owner : all; at; at = at->next)
        if (!owner || at->budget == budget)
            device_stream_settle(at);
}

void device_stream_init(struct device_stream *stream, struct backend *backend,
                        struct budget *budget)
{
    *stream = (struct device_stream){backend, budget, .next = backend->streams.all};
    backend->streams.all = stream;
    backend->memory.settle = settle;
}

void device_stream_close(struct device_stream *stream)
{
    device_stream_release(stream);
    struct device_stream **link = &stream->backend->streams.all;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
}

static void give_scratch_back(const struct device_stream *stream)
{
    struct backend *backend = stream->backend;
    if (backend->streams.scratch_bytes > 0)
        growth_give_back(&backend->memory, stream->scratch, backend->streams.scratch_bytes);
}

static bool open_with_scratch(struct device_stream *stream, struct error *error)
{
    struct backend *backend = stream->backend;
    struct device_streams *streams = &backend->streams;
    if (streams->scratch_bytes > 0 &&
        !growth_take(&backend->memory, streams->scratch_bytes, &stream->scratch, error))
        return false;
    bool may_have_work_there = stream->shared_run == streams->shared.run;
    stream->own = streams->open(backend, stream->scratch, may_have_work_there, error);
    if (!stream->own)
        give_scratch_back(stream);
    return stream->own != NULL;
}

static bool reserve(const struct device_stream *stream, struct charge charge, struct error *error)
{
    struct device_memory *memory = &stream->backend->memory;
    if (charge.device_bytes > 0 && !memory->check_room(memory, charge.device_bytes, error))
        return false;
    return charge.host_bytes + charge.device_bytes == 0 ||
           stream->budget->reserve_if_free(stream->budget, charge) ||
           FAIL(error, ERROR_EXHAUSTED, NULL, "The budget has no room for another stream");
}

static void release(const struct device_stream *stream, struct charge charge)
{
    if (charge.host_bytes + charge.device_bytes > 0)
        stream->budget->release(stream->budget, charge);
}

bool device_stream_open(struct device_stream *stream, struct error *error)
{
    static uint64_t last_serial;
    struct backend *backend = stream->backend;
    struct charge charge = charge_of(backend);
    if (stream->own)
        return true;
    if (backend->streams.own_count == MAX_OWN_STREAMS)
        return FAIL(error, ERROR_EXHAUSTED, NULL, "All %d streams are taken", MAX_OWN_STREAMS);
    if (backend->streams.scratch_bytes > backend->memory.max_buffer_bytes)
        return FAIL(error, ERROR_EXHAUSTED, NULL,
                    "The device's buffers are too small for a stream");
    if (!reserve(stream, charge, error))
        return false;
    if (!open_with_scratch(stream, error)) {
        release(stream, charge);
        return false;
    }
    stream->serial = ++last_serial;
    backend->streams.own_count++;
    return true;
}

static bool open_with_calls(struct device_stream *stream, struct error *error)
{
    struct charge charge = call_queue_charge(stream->backend);
    if (!reserve(stream, charge, error))
        return false;
    if (device_stream_open(stream, error))
        stream->calls = call_queue_open(stream->backend->streams.executor, stream->own, error);
    if (!stream->calls)
        release(stream, charge);
    return stream->calls != NULL;
}

static void try_to_open(struct device_stream *stream,
                        bool (*open)(struct device_stream *stream, struct error *error))
{
    struct error error;
    if (stream->tries_to_skip > 0) {
        stream->tries_to_skip--;
    } else if (!open(stream, &error)) {
        if (error.code != ERROR_EXHAUSTED)
            log_line(LOG_WARNING, "A model shares a stream with others: %s.", error.statement);
        stream->tries_to_skip = TRIES_TO_SKIP;
    }
}

/* The device is asked only when the shared stream changes hands. */
static void share_or_open(struct device_stream *stream)
{
    struct backend *backend = stream->backend;
    struct shared_stream *shared = &backend->streams.shared;
    if (shared->last_user != stream) {
        if (shared->run == 0 || backend->streams.shared_is_idle(backend))
            *shared = (struct shared_stream){.run = shared->run + 1};
        else if (shared->has_steps)
            try_to_open(stream, device_stream_open);
    }
    if (stream->own)
        return;
    shared->last_user = stream;
    stream->shared_run = shared->run;
}

void device_stream_select(struct device_stream *stream)
{
    struct backend *backend = stream->backend;
    if (!uses_speedup(backend, FEATURE_STREAMS))
        return;
    if (!stream->own)
        share_or_open(stream);
    select_own_or_shared(stream);
}

void device_stream_select_for_step(struct device_stream *stream, const struct program *program,
                                   enum extent extent)
{
    struct backend *backend = stream->backend;
    bool hands_over = backend->streams.executor && is_worth_a_thread(program, extent);
    if (hands_over && !stream->calls)
        try_to_open(stream, open_with_calls);
    device_stream_select(stream);
    hands_over &= stream->calls != NULL;
    uint64_t microseconds = expected_microseconds(program, extent);
    stream->has_wide_steps = microseconds >= WIDE_STEP_MICROSECONDS;
    if (hands_over)
        executor_hand_over(backend->streams.executor, microseconds);
    if (backend->is_cpu ? hands_over : stream->own != NULL)
        backend->counts.uses[FEATURE_STREAMS]++;
    if (!stream->own)
        backend->streams.shared.has_steps = true;
}

bool device_stream_release(struct device_stream *stream)
{
    struct backend *backend = stream->backend;
    if (backend->streams.shared.last_user == stream)
        backend->streams.shared.last_user = NULL;
    if (!stream->own)
        return false;
    if (stream->calls) {
        call_queue_close(stream->calls);
        release(stream, call_queue_charge(backend));
    }
    backend->streams.close(backend, stream->own);
    if (backend->streams.executor)
        executor_select(backend->streams.executor, NULL);
    backend->streams.own_count--;
    give_scratch_back(stream);
    release(stream, charge_of(backend));
    *stream = (struct device_stream){backend, stream->budget, .next = stream->next};
    return true;
}

bool device_stream_evict(struct device_stream *stream)
{
    if (!stream->own)
        return false;
    device_stream_release(stream);
    stream->tries_to_skip = TRIES_TO_SKIP;
    return true;
}
