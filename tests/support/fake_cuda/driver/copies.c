/* Copies and fills. Pinned memory belongs to the device until the copy has been waited for;
 * pageable memory is finished with when the call returns. */
#include <string.h>

#include "driver/driver.h"

struct copy {
    void *to;
    const void *from;
    size_t bytes;
    bool watches_source;
    uint64_t source_fingerprint;
    char staged[];
};

struct fill {
    uint32_t *to;
    uint32_t value;
    size_t count;
};

static struct sim_access host_range(const void *pointer, size_t bytes, enum sim_mode mode)
{
    return (struct sim_access){"the pinned memory", (uintptr_t)pointer, bytes, mode};
}

static bool uses(const struct sim_work *work, struct sim_access range)
{
    for (int i = 0; i < work->access_count; i++)
        if (work->accesses[i].mode == range.mode && sim_overlap(&work->accesses[i], &range))
            return true;
    return false;
}

static bool is_pending(struct sim_access range)
{
    for (const struct sim_work *work = sim_next_pending(NULL); work; work = sim_next_pending(work))
        if (!work->computes && uses(work, range))
            return true;
    return false;
}

/* A download may land at any moment, so until it is waited for its target holds nothing. */
static void poison_target(const struct copy *download)
{
    if (!is_pending(host_range(download->to, download->bytes, SIM_READS)))
        sim_poison(download->to, download->bytes);
}

static void queue_pinned_upload(void *job, int stream)
{
    struct copy *copy = job;
    copy->watches_source = !is_pending(host_range(copy->from, copy->bytes, SIM_WRITES));
    copy->source_fingerprint = sim_fingerprint(copy->from, copy->bytes);
    sim.overlapped_copies += sim_has_unordered_compute(stream);
}

static void queue_download(void *job, int stream)
{
    (void)stream;
    poison_target(job);
}

static void run_upload(void *job)
{
    const struct copy *copy = job;
    if (copy->watches_source &&
        sim_fingerprint(copy->from, copy->bytes) != copy->source_fingerprint)
        sim_violation("the pinned source changed before the copy was waited for");
    memcpy(copy->to, copy->from, copy->bytes);
}

static void run_download(void *job)
{
    const struct copy *copy = job;
    memcpy(copy->to, copy->from, copy->bytes);
    for (const struct sim_work *work = sim_next_pending(NULL); work; work = sim_next_pending(work))
        if (work->run == run_download && uses(work, host_range(copy->to, copy->bytes, SIM_WRITES)))
            poison_target(work->job);
}

static CUresult use_host(struct sim_work *work, struct sim_access range, bool *pinned)
{
    const void *pointer = (void *)(uintptr_t)range.address;
    SIM_REQUIRE(pointer && !sim_is_device_address(pointer), CUDA_ERROR_INVALID_VALUE,
                "%p is not a host address", pointer);
    const struct sim_object *allocation = sim_find_spanning(SIM_PINNED_MEMORY, range.address);
    *pinned = allocation != NULL;
    if (!allocation)
        return CUDA_SUCCESS;
    SIM_REQUIRE(range.bytes <= allocation->address + allocation->span - range.address,
                CUDA_ERROR_INVALID_VALUE, "the copy overruns its pinned allocation");
    work->accesses[work->access_count++] = range;
    return CUDA_SUCCESS;
}

/* A real driver captures a pageable copy without a word, and uses that address at every launch. */
static bool is_captured_wrongly(int stream)
{
    if (sim_is_capturing(stream))
        sim_violation("a pageable copy is captured, and its memory may not outlast the graph");
    return sim_is_capturing(stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    if (ByteCount == 0)
        return CUDA_SUCCESS;
    struct sim_work work = {.run = run_upload};
    bool pinned;
    void *to = sim_use(&work, "the destination", dstDevice, ByteCount, SIM_WRITES);
    if (!to || use_host(&work, host_range(srcHost, ByteCount, SIM_READS), &pinned))
        return CUDA_ERROR_INVALID_VALUE;
    if (!pinned && is_captured_wrongly(stream))
        return CUDA_SUCCESS;

    sim_trace("upload", ByteCount);
    size_t job_bytes = sizeof(struct copy) + (pinned ? 0 : ByteCount);
    struct copy *copy = sim_calloc(job_bytes);
    *copy = (struct copy){.to = to, .from = srcHost, .bytes = ByteCount};
    if (pinned)
        work.on_queuing = queue_pinned_upload;
    else
        copy->from = memcpy(copy->staged, srcHost, ByteCount);
    return sim_submit(stream, &work, copy, job_bytes);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    if (ByteCount == 0)
        return CUDA_SUCCESS;
    struct sim_work work = {.run = run_download, .on_queuing = queue_download};
    bool pinned;
    const void *from = sim_use(&work, "the source", srcDevice, ByteCount, SIM_READS);
    if (!from || use_host(&work, host_range(dstHost, ByteCount, SIM_WRITES), &pinned))
        return CUDA_ERROR_INVALID_VALUE;
    if (!pinned && is_captured_wrongly(stream))
        return CUDA_SUCCESS;

    struct copy *copy = sim_calloc(sizeof *copy);
    *copy = (struct copy){.to = dstHost, .from = from, .bytes = ByteCount};
    CUresult error = sim_submit(stream, &work, copy, sizeof *copy);
    if (!pinned) {
        struct sim_clock clock = sim_stream_clock(stream);
        sim_finish(&clock);
    }
    return error ? error : sim.sticky_error;
}

static void run_fill(void *job)
{
    const struct fill *fill = job;
    for (size_t i = 0; i < fill->count; i++)
        fill->to[i] = fill->value;
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream hStream)
{
    SIM_ENTER(DRIVER, SIM_NEEDS_CONTEXT);
    int stream = sim_find_stream(hStream);
    if (stream < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    if (N == 0)
        return CUDA_SUCCESS;
    SIM_REQUIRE(dstDevice % sizeof ui == 0, CUDA_ERROR_INVALID_VALUE,
                "the destination is not aligned to 4 bytes");
    SIM_REQUIRE(N <= SIZE_MAX / sizeof ui, CUDA_ERROR_INVALID_VALUE, "the count is absurd");
    struct sim_work work = {.run = run_fill};
    uint32_t *to = sim_use(&work, "the destination", dstDevice, N * sizeof ui, SIM_WRITES);
    if (!to)
        return CUDA_ERROR_INVALID_VALUE;
    struct fill *fill = sim_calloc(sizeof *fill);
    *fill = (struct fill){to, ui, N};
    return sim_submit(stream, &work, fill, sizeof *fill);
}
