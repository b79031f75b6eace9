/* NVML: who else is using a GPU. It needs no cuInit, and CUDA_VISIBLE_DEVICES hides nothing. */
#include <stdlib.h>

#include <nvml.h>

#include "core/sim.h"

#define OCCUPYING_PID 4242
#define NO_INSTANCE 0xffffffffu

#define ENTER_STARTED()                                                                            \
    SIM_ENTER(&library, SIM_NEEDS_NOTHING);                                                        \
    SIM_REQUIRE(sim.nvml_starts > 0, NVML_ERROR_UNINITIALIZED, "nvmlInit_v2 has not succeeded")

static const struct sim_library library = {NVML_ERROR_UNINITIALIZED, NVML_ERROR_GPU_IS_LOST};

nvmlReturn_t nvmlInit_v2(void)
{
    sim_prepare(__func__);
    SIM_ENTER(&library, SIM_NEEDS_NOTHING);
    sim.nvml_starts++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void)
{
    SIM_ENTER_TO_DESTROY(&library, SIM_NEEDS_NOTHING);
    SIM_REQUIRE(sim.nvml_starts > 0, NVML_ERROR_UNINITIALIZED, "nvmlInit_v2 has not succeeded");
    sim.nvml_starts--;
    return admission;
}

/* Reads "domain:bus:device.function", from which either end may be missing. */
static bool parse_bus_id(const char *text, unsigned long parts[4])
{
    char *end;
    int count = 0;
    do {
        parts[count++] = strtoul(text, &end, 16);
        if (end == text)
            return false;
        text = end + 1;
    } while (count < 3 && *end == ':');
    if (count == 2 && *end == '.') {
        parts[2] = parts[1];
        parts[1] = parts[0];
        parts[0] = 0;
    } else if (count != 3) {
        return false;
    }
    parts[3] = *end == '.' ? strtoul(text, &end, 16) : 0;
    return *end == '\0';
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pciBusId, nvmlDevice_t *device)
{
    ENTER_STARTED();
    unsigned long parts[4];
    SIM_REQUIRE(device, NVML_ERROR_INVALID_ARGUMENT, "the result pointer is null");
    SIM_REQUIRE(pciBusId && parse_bus_id(pciBusId, parts), NVML_ERROR_INVALID_ARGUMENT,
                "the bus id is malformed");
    for (struct sim_gpu *gpu = sim.gpus; gpu < sim.gpus + sim.gpu_count; gpu++) {
        if (!parts[0] && parts[1] == gpu->bus && !parts[2] && !parts[3]) {
            *device = (nvmlDevice_t)gpu;
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

static bool is_gpu(nvmlDevice_t device)
{
    for (int i = 0; i < sim.gpu_count; i++)
        if (device == (nvmlDevice_t)&sim.gpus[i])
            return true;
    return false;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned int *infoCount,
                                                     nvmlProcessInfo_v2_t *infos)
{
    ENTER_STARTED();
    SIM_REQUIRE(is_gpu(device), NVML_ERROR_INVALID_ARGUMENT, "%p is not a device", (void *)device);
    SIM_REQUIRE(infoCount && (infos || *infoCount == 0), NVML_ERROR_INVALID_ARGUMENT,
                "a result pointer is null");
    size_t bytes = sim_occupied_bytes();
    unsigned room = *infoCount;
    *infoCount = bytes > 0;
    if (bytes == 0)
        return NVML_SUCCESS;
    if (room == 0)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    *infos = (nvmlProcessInfo_v2_t){OCCUPYING_PID, bytes, NO_INSTANCE, NO_INSTANCE};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization)
{
    ENTER_STARTED();
    SIM_REQUIRE(is_gpu(device), NVML_ERROR_INVALID_ARGUMENT, "%p is not a device", (void *)device);
    SIM_REQUIRE(utilization, NVML_ERROR_INVALID_ARGUMENT, "the result pointer is null");
    *utilization = (nvmlUtilization_t){(unsigned)sim_number_setting("RECURD_FAKE_CUDA_BUSY", 0), 0};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    ENTER_STARTED();
    SIM_REQUIRE(is_gpu(device), NVML_ERROR_INVALID_ARGUMENT, "%p is not a device", (void *)device);
    SIM_REQUIRE(memory, NVML_ERROR_INVALID_ARGUMENT, "the result pointer is null");
    const struct sim_gpu *gpu = (const struct sim_gpu *)device;
    size_t total = gpu->memory_bytes, occupied = sim_occupied_bytes();
    size_t left = gpu == sim.open_gpu ? sim_free_bytes() : occupied < total ? total - occupied : 0;
    *memory = (nvmlMemory_t){.total = total, .free = left, .used = total - left};
    return NVML_SUCCESS;
}
