/* The machine's GPUs, which of them this process sees, and how much memory is left on them. */
#include <stdlib.h>
#include <string.h>

#include "core/sim.h"

#define DIGITS "0123456789"
#define DEFAULT_GPUS "8.0"
#define DEFAULT_MEMORY_BYTES ((size_t)4 << 30)

/* Gives the text after one "major.minor[:bytes]", or NULL if it is malformed. */
static const char *parse_gpu(const char *text, struct sim_gpu *gpu)
{
    char *end;
    gpu->major = (int)strtol(text, &end, 10);
    if (gpu->major < 1 || *end != '.' || !strspn(end + 1, DIGITS))
        return NULL;
    gpu->minor = (int)strtol(end + 1, &end, 10);
    if (*end == ':' && strspn(end + 1, DIGITS))
        gpu->memory_bytes = strtoull(end + 1, &end, 10);
    if (*end && *end != ',')
        return NULL;
    return *end ? end + 1 : end;
}

static void read_installed(void)
{
    const char *text = getenv("RECURD_FAKE_CUDA_GPUS");
    size_t memory_bytes = sim_number_setting("RECURD_FAKE_CUDA_MEMORY", DEFAULT_MEMORY_BYTES);
    text = text ? text : DEFAULT_GPUS;
    for (sim.gpu_count = 0; *text; sim.gpu_count++) {
        struct sim_gpu gpu = {.memory_bytes = memory_bytes, .bus = 1 + sim.gpu_count};
        text = sim.gpu_count < SIM_MAX_GPUS ? parse_gpu(text, &gpu) : NULL;
        if (!text) {
            sim_violation("RECURD_FAKE_CUDA_GPUS must list at most %d of major.minor[:bytes]",
                          SIM_MAX_GPUS);
            return;
        }
        sim.gpus[sim.gpu_count] = gpu;
    }
}

/* The list ends at the first entry that names no GPU. One that repeats spoils all of it. */
static CUresult read_visible(void)
{
    const char *text = getenv("CUDA_VISIBLE_DEVICES");
    unsigned listed = 0;
    for (sim.device_count = 0; !text && sim.device_count < sim.gpu_count; sim.device_count++)
        sim.devices[sim.device_count] = &sim.gpus[sim.device_count];
    while (text) {
        char *end;
        long index = strtol(text, &end, 10);
        if (end == text || index < 0 || index >= SIM_MAX_GPUS || index >= sim.gpu_count)
            break;
        if (listed & 1u << index)
            return CUDA_ERROR_INVALID_DEVICE;
        listed |= 1u << index;
        sim.devices[sim.device_count++] = &sim.gpus[index];
        text = *end == ',' ? end + 1 : NULL;
    }
    return sim.device_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

void sim_read_gpus(void)
{
    read_installed();
    sim.start_error = read_visible();
    sim.has_virtual_memory = !sim_number_setting("RECURD_FAKE_CUDA_NO_VMM", 0);
}

size_t sim_occupied_bytes(void)
{
    char text[32];
    if (!sim_read_named_file("RECURD_FAKE_CUDA_OCCUPIED", text, sizeof text))
        return 0;
    SIM_REQUIRE(strspn(text, DIGITS) == strlen(text), 0,
                "the file in RECURD_FAKE_CUDA_OCCUPIED must hold a number of bytes");
    return strtoull(text, NULL, 10);
}

static size_t left_beside(size_t occupied)
{
    size_t total = sim.open_gpu->memory_bytes;
    uint64_t used = sim_total_span(SIM_DEVICE_MEMORY) + sim_total_span(SIM_PAGES);
    return occupied < total && used < total - occupied ? total - occupied - used : 0;
}

size_t sim_free_bytes(void)
{
    return left_beside(sim_occupied_bytes());
}

bool sim_is_crowded_out(size_t bytes)
{
    size_t occupied = sim_occupied_bytes();
    return occupied > 0 && left_beside(occupied) < bytes;
}
