#include "worker/scheduling/overlap_device.h"

#include "engine/backend/executor/executor.h"
#include "worker/server_channel.h"
#include "worker/streams/steps_in_flight.h"

static void note_contenders(void *device, int contenders)
{
    ((struct backend *)device)->streams.contenders = contenders;
}

static uint64_t count_steps(const struct runner *runner)
{
    return runner->next_sequence;
}

static void attend(void *device)
{
    executor_attend(((struct backend *)device)->streams.executor);
}

static bool help(void *device)
{
    return executor_help(((struct backend *)device)->streams.executor);
}

static bool is_full(void *device)
{
    return executor_is_full(((struct backend *)device)->streams.executor);
}

static void divide_cores(void *device, struct demand demand)
{
    struct backend *backend = device;
    backend->threads.divide_cores(backend, demand.steps, demand.wide_steps);
}

static struct core_use take_core_use(struct runner *runner)
{
    const struct device_stream *stream = &runner->loaded->workspace->stream;
    return (struct core_use){stream->calls ? call_queue_take_microseconds(stream->calls) : 0,
                             stream->has_wide_steps};
}

static uint64_t take_helpers_time(void *device)
{
    struct backend *backend = device;
    return backend->threads.take_helpers_time(backend);
}

bool overlap_device(struct worker *worker, struct error *error)
{
    struct backend *backend = worker->backend;
    struct overlap *overlap = &worker->scheduler.overlap;
    if (!uses_speedup(backend, FEATURE_STREAMS))
        return true;
    if (backend->threads.copy && !executor_open(backend, error))
        return false;
    *overlap = (struct overlap){backend, runner_poll, note_contenders, .count_steps = count_steps};
    if (!backend->is_cpu)
        return true;
    overlap->cores = backend->threads.cores;
    overlap->descriptor = executor_descriptor(backend->streams.executor);
    overlap->attend = attend;
    overlap->help = help;
    overlap->is_full = is_full;
    overlap->divide_cores = divide_cores;
    overlap->take_core_use = take_core_use;
    overlap->take_helpers_time = take_helpers_time;
    socket_watch(overlap->descriptor);
    return true;
}
