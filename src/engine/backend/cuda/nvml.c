/* Asks NVML, which comes with the driver, who holds a card's memory and how busy it is. */
#include "engine/backend/cuda/device.h"

#if __has_include(<nvml.h>)
#include "base/util.h"
#include "engine/backend/cuda/search.h"

/* Drivers 535.43 to 535.86 give larger records for the latest form of the list of processes. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <dlfcn.h>
#include <nvml.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_HOLDERS 64
#define FIND(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void describe_holder(const nvmlProcessInfo_v2_t *holder, char *text, size_t capacity)
{
    char path[32], name[32] = "";
    snprintf(path, sizeof path, "/proc/%u/comm", holder->pid);
    FILE *file = fopen(path, "re");
    if (file && fgets(name, sizeof name, file))
        *strchrnul(name, '\n') = '\0';
    if (file)
        fclose(file);
    bool known = holder->usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE;
    text_append(text, capacity, "%sprocess %u%s%s%s holds %s", text[0] ? ", " : "", holder->pid,
                name[0] ? " (" : "", name, name[0] ? ")" : "",
                known ? text_bytes(holder->usedGpuMemory).text : "some");
}

static void stop_nvml(struct nvml nvml)
{
    if (!nvml.library)
        return;
    FIND(nvml.library, nvmlShutdown)();
    dlclose(nvml.library);
}

static struct nvml start_nvml(const char *bus_id)
{
    void *library = open_driver_library("libnvidia-ml.so.1");
    if (!library)
        return (struct nvml){0};
    __auto_type start = FIND(library, nvmlInit_v2);
    __auto_type find_card = FIND(library, nvmlDeviceGetHandleByPciBusId_v2);
    nvmlDevice_t card;
    if (!start || !find_card || !FIND(library, nvmlShutdown) || start() != NVML_SUCCESS)
        dlclose(library);
    else if (find_card(bus_id, &card) != NVML_SUCCESS)
        stop_nvml((struct nvml){library, NULL});
    else
        return (struct nvml){library, card};
    return (struct nvml){0};
}

void describe_holders(const char *bus_id, char *text, size_t capacity)
{
    text[0] = '\0';
    struct nvml nvml = start_nvml(bus_id);
    if (!nvml.library)
        return;
    __auto_type list = FIND(nvml.library, nvmlDeviceGetComputeRunningProcesses_v2);
    nvmlProcessInfo_v2_t holders[MAX_HOLDERS];
    unsigned count = MAX_HOLDERS;
    if (!list || list(nvml.card, &count, holders) != NVML_SUCCESS)
        count = 0;
    for (unsigned i = 0; i < LESSER(count, MAX_HOLDERS); i++)
        if (holders[i].pid != (unsigned)getpid())
            describe_holder(&holders[i], text, capacity);
    stop_nvml(nvml);
}

/* Starting NVML takes too long to repeat between steps. A card under MIG gives no utilisation. */
struct gpu_load cuda_measure_load(struct backend *backend)
{
    struct cuda *cuda = (struct cuda *)backend;
    if (!cuda->has_tried_nvml)
        cuda->nvml = start_nvml(cuda->bus_id);
    cuda->has_tried_nvml = true;
    if (!cuda->nvml.library)
        return (struct gpu_load){0};
    __auto_type get_rates = FIND(cuda->nvml.library, nvmlDeviceGetUtilizationRates);
    __auto_type get_memory = FIND(cuda->nvml.library, nvmlDeviceGetMemoryInfo);
    nvmlUtilization_t rates;
    nvmlMemory_t memory;
    if (!get_rates || !get_memory || get_rates(cuda->nvml.card, &rates) != NVML_SUCCESS ||
        get_memory(cuda->nvml.card, &memory) != NVML_SUCCESS)
        return (struct gpu_load){0};
    return (struct gpu_load){rates.gpu / 100.0, memory.used, memory.total};
}

void cuda_stop_measuring(struct cuda *cuda)
{
    stop_nvml(cuda->nvml);
}
#else
void describe_holders(const char *bus_id, char *text, size_t capacity)
{
    (void)bus_id, (void)capacity;
    text[0] = '\0';
}

struct gpu_load cuda_measure_load(struct backend *backend)
{
    (void)backend;
    return (struct gpu_load){0};
}

void cuda_stop_measuring(struct cuda *cuda)
{
    (void)cuda;
}
#endif
