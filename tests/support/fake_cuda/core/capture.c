/* Stream capture: work is set aside instead of queued, and some calls spoil the capture. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/sim.h"

struct capture {
    bool active, invalidated;
    CUstreamCaptureMode mode;
    pthread_t thread;
    struct sim_recording recording;
};

static struct capture captures[SIM_MAX_STREAMS];

void *sim_copy_job(const struct sim_work *work)
{
    return memcpy(sim_calloc(work->job_bytes), work->job, work->job_bytes);
}

void sim_record(struct sim_recording *recording, const struct sim_work *work, void *job)
{
    struct sim_work *kept = sim_calloc(sizeof *kept);
    *kept = *work;
    kept->job = job;
    kept->next = NULL;
    *(recording->last ? &recording->last->next : &recording->first) = kept;
    recording->last = kept;
}

void sim_erase(struct sim_recording *recording)
{
    for (struct sim_work *work = recording->first, *next; work; work = next) {
        next = work->next;
        free(work->job);
        free(work);
    }
    *recording = (struct sim_recording){0};
}

bool sim_is_capturing(int stream)
{
    return captures[stream].active;
}

CUresult sim_begin_capture(int stream, CUstreamCaptureMode mode)
{
    SIM_REQUIRE(stream != SIM_DEFAULT_STREAM, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "the legacy stream cannot be captured");
    SIM_REQUIRE(!captures[stream].active, CUDA_ERROR_ILLEGAL_STATE,
                "the stream is already being captured");
    captures[stream] = (struct capture){.active = true, .mode = mode, .thread = pthread_self()};
    return CUDA_SUCCESS;
}

static bool binds_this_thread(const struct capture *capture)
{
    return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
           pthread_equal(capture->thread, pthread_self());
}

CUresult sim_end_capture(int stream, struct sim_recording *recording)
{
    struct capture *capture = &captures[stream];
    SIM_REQUIRE(capture->active, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    CUresult error = capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !binds_this_thread(capture)) {
        sim_violation("another thread began the capture");
        error = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    }
    *recording = capture->recording;
    *capture = (struct capture){0};
    return error;
}

void sim_discard_capture(int stream)
{
    sim_erase(&captures[stream].recording);
    captures[stream] = (struct capture){0};
}

CUresult sim_forbid_in_capture(int stream, const char *deed)
{
    for (int other = 0; other < SIM_MAX_STREAMS; other++) {
        bool implied = stream == SIM_DEFAULT_STREAM && sim_is_blocking(other);
        if (!captures[other].active || !(stream == other || stream == SIM_EVERY_STREAM || implied))
            continue;
        captures[other].invalidated = true;
        sim_violation("%s invalidates a capture", deed);
        return implied ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult sim_forbid_unsafe_call(void)
{
    for (int stream = 0; stream < SIM_MAX_STREAMS; stream++) {
        const struct capture *capture = &captures[stream];
        if (capture->active &&
            (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || binds_this_thread(capture)))
            return sim_forbid_in_capture(stream, "allocating, freeing or waiting");
    }
    return CUDA_SUCCESS;
}

CUresult sim_submit(int stream, struct sim_work *work, void *job, size_t job_bytes)
{
    struct capture *capture = &captures[stream];
    CUresult error = capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    if (stream == SIM_DEFAULT_STREAM)
        error = sim_forbid_in_capture(stream, "using the legacy stream");
    work->call = sim.call;
    work->job_bytes = job_bytes;
    if (error)
        free(job);
    else if (capture->active)
        sim_record(&capture->recording, work, job);
    else
        sim_enqueue(stream, work, job);
    return error;
}
