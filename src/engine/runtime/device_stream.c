#include "engine/runtime/device_stream.h"

#include "base/log.h"

/* After a lack of memory. */
#define TRIES_TO_SKIP 256

static struct charge charge_of(const struct device_streams *streams)
{
    struct charge charge = streams->handle_charge;
    charge.device_bytes += streams->scratch_bytes;
    return charge;
}

static bool open_with_scratch(struct device_stream *stream, struct error *error)
{
    struct backend *backend = stream->backend;
    struct device_streams *streams = &backend->streams;
    if (!growth_take(&backend->memory, streams->scratch_bytes, &stream->scratch, error))
        return false;
    bool may_have_work_there = stream->shared_run == streams->shared.run;
    stream->own = streams->open(backend, stream->scratch, may_have_work_there, error);
    if (!stream->own)
        growth_give_back(&backend->memory, stream->scratch, streams->scratch_bytes);
    return stream->own != NULL;
}

bool device_stream_open(struct device_stream *stream, struct error *error)
{
    static uint64_t last_serial;
    struct backend *backend = stream->backend;
    struct charge charge = charge_of(&backend->streams);
    if (stream->own)
        return true;
    if (backend->streams.own_count == MAX_OWN_STREAMS)
        return FAIL(error, ERROR_EXHAUSTED, NULL, "All %d streams are taken", MAX_OWN_STREAMS);
    if (!backend->memory.check_room(&backend->memory, charge.device_bytes, error))
        return false;
    if (!stream->budget->reserve_if_free(stream->budget, charge))
        return FAIL(error, ERROR_EXHAUSTED, NULL, "The budget has no room for another stream");
    if (!open_with_scratch(stream, error)) {
        stream->budget->release(stream->budget, charge);
        return false;
    }
    stream->serial = ++last_serial;
    backend->streams.own_count++;
    return true;
}

static void try_to_open(struct device_stream *stream)
{
    struct error error;
    if (stream->tries_to_skip > 0) {
        stream->tries_to_skip--;
    } else if (!device_stream_open(stream, &error)) {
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
            try_to_open(stream);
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
    backend->streams.select(backend, stream->own);
}

void device_stream_select_for_step(struct device_stream *stream)
{
    device_stream_select(stream);
    if (stream->own)
        stream->backend->counts.uses[FEATURE_STREAMS]++;
    else
        stream->backend->streams.shared.has_steps = true;
}

bool device_stream_release(struct device_stream *stream)
{
    struct backend *backend = stream->backend;
    if (backend->streams.shared.last_user == stream)
        backend->streams.shared.last_user = NULL;
    if (!stream->own)
        return false;
    backend->streams.close(backend, stream->own);
    backend->streams.own_count--;
    growth_give_back(&backend->memory, stream->scratch, backend->streams.scratch_bytes);
    stream->budget->release(stream->budget, charge_of(&backend->streams));
    *stream = (struct device_stream){backend, .budget = stream->budget};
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
