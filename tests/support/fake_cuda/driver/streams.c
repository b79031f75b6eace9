/* Streams and events. */
#include <stdlib.h>

#include "driver/driver.h"

/* The version that every driver has. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd);
#endif

struct event {
    struct sim_object object;
    struct sim_clock clock; /* zero until recorded, so waiting for it orders nothing */
    uint64_t operations;    /* that its stream had been given when it was recorded */
    bool was_polled, blocks, is_timed, is_recorded;
};

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(phStream, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    SIM_REQUIRE(Flags == CU_STREAM_DEFAULT || Flags == CU_STREAM_NON_BLOCKING,
                CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", Flags);
    int stream = sim_open_stream(Flags == CU_STREAM_DEFAULT, phStream);
    return stream < 0 ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    struct sim_stream *stream = sim_find(SIM_STREAM, hStream);
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    sim_destroy(stream);
    return admission;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult error = sim_forbid_in_capture(stream, "synchronising");
    if (!error)
        error = sim_forbid_unsafe_call();
    if (error)
        return error;
    sim.spinning_waits += !sim.context_blocks;
    struct sim_clock clock = sim_stream_clock(stream);
    sim_finish(&clock);
    return sim.sticky_error;
}

/* Asking finishes nothing, so a stream is busy until the host has waited for its work. */
CUresult cuStreamQuery(CUstream hStream)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult error = sim_forbid_in_capture(stream, "querying");
    if (!error)
        error = sim_forbid_unsafe_call();
    struct sim_clock clock = sim_stream_clock(stream);
    return error ? error : sim_has_reached(&clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    const struct event *event = stream < 0 ? NULL : sim_find(SIM_EVENT, hEvent);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_REQUIRE(Flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0 outside a capture");
    if (sim_forbid_in_capture(stream, "waiting for an event from outside"))
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    sim_stream_wait(stream, &event->clock);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    const unsigned known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    SIM_REQUIRE(phEvent, CUDA_ERROR_INVALID_VALUE, "the result pointer is null");
    SIM_REQUIRE(!(Flags & ~known), CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", Flags);
    SIM_MODELS(!(Flags & CU_EVENT_INTERPROCESS), CUDA_ERROR_NOT_SUPPORTED, "interprocess events");
    struct event *event = sim_create(SIM_EVENT, sizeof *event, 1);
    event->blocks = Flags & CU_EVENT_BLOCKING_SYNC;
    event->is_timed = !(Flags & CU_EVENT_DISABLE_TIMING);
    *phEvent = sim_handle(event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    SIM_ENTER_TO_DESTROY(DRIVER, SIM_NEEDS_CONTEXT);
    struct event *event = sim_find(SIM_EVENT, hEvent);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    sim_destroy(event);
    return admission;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    sim_look_for_faults(__func__);
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    struct event *event = stream < 0 ? NULL : sim_find(SIM_EVENT, hEvent);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_MODELS(!sim_is_capturing(stream), CUDA_ERROR_NOT_SUPPORTED, "events in a capture");
    event->clock = sim_stream_clock(stream);
    event->operations = sim_stream_operations(stream);
    event->was_polled = false;
    event->is_recorded = true;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    sim_look_for_faults(__func__);
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    const struct event *event = sim_find(SIM_EVENT, hEvent);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (sim_forbid_unsafe_call())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    sim.spinning_waits += !event->blocks;
    sim_finish(&event->clock);
    return sim.sticky_error;
}

/* Not ready at the first asking and ready at the second: both paths run, and polling ends. */
CUresult cuEventQuery(CUevent hEvent)
{
    sim_look_for_faults(__func__);
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    struct event *event = sim_find(SIM_EVENT, hEvent);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (sim_forbid_unsafe_call())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (sim_is_stalled(&event->clock) || (!event->was_polled && !sim_has_reached(&event->clock))) {
        event->was_polled = true;
        return CUDA_ERROR_NOT_READY;
    }
    sim_finish(&event->clock);
    return sim.sticky_error;
}

/* Every operation takes the same time, so that no test depends on this machine's speed. */
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    const struct event *start = sim_find(SIM_EVENT, hStart), *end = sim_find(SIM_EVENT, hEnd);
    if (!start || !end)
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_REQUIRE(start->is_timed && end->is_timed && start->is_recorded && end->is_recorded,
                CUDA_ERROR_INVALID_HANDLE, "both events must have timing, and have been recorded");
    if (!sim_has_reached(&start->clock) || !sim_has_reached(&end->clock))
        return CUDA_ERROR_NOT_READY;
    const char *each = getenv("RECURD_FAKE_CUDA_OPERATION_MICROSECONDS");
    *pMilliseconds =
        (float)(end->operations - start->operations) * (each ? strtof(each, NULL) : 2) / 1000;
    return CUDA_SUCCESS;
}
