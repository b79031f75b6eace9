#include "engine/backend/cuda/nvml.h"

#if __has_include(<nvml.h>)
#include "base/util.h"
#include "engine/backend/cuda/search/library_search.h"

/* Drivers 535.43 to 535.86 give larger records for the latest form of the list of processes. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <dlfcn.h>
#include <nvml.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_PROCESSES 64
#define FIND(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void describe_process(const nvmlProcessInfo_v2_t *process, char *text, size_t capacity)
{
    char path[32], name[32] = "";
    snprintf(path, sizeof path, "/proc/%u/comm", process->pid);
    FILE *file = fopen(path, "re");
    if (file && fgets(name, sizeof name, file))
        *strchrnul(name, '\n') = '\0';
    if (file)
        fclose(file);
    bool known = process->usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE;
    text_append(text, capacity, "%sprocess %u%s%s%s holds %s", text[0] ? ", " : "", process->pid,
                name[0] ? " (" : "", name, name[0] ? ")" : "",
                known ? text_bytes(process->usedGpuMemory).text : "some");
}

static void stop_nvml(struct nvml nvml)
{
    if (!nvml.library)
        return;
    FIND(nvml.library, nvmlShutdown)();
    dlclose(nvml.library);
}

static struct nvml start_nvml(const char *pci_address)
{
    void *library = open_driver_library("libnvidia-ml.so.1");
    if (!library)
        return (struct nvml){0};
    __auto_type start = FIND(library, nvmlInit_v2);
    __auto_type find_gpu = FIND(library, nvmlDeviceGetHandleByPciBusId_v2);
    nvmlDevice_t gpu;
    if (!start || !find_gpu || !FIND(library, nvmlShutdown) || start() != NVML_SUCCESS)
        dlclose(library);
    else if (find_gpu(pci_address, &gpu) != NVML_SUCCESS)
        stop_nvml((struct nvml){library, NULL});
    else
        return (struct nvml){library, gpu};
    return (struct nvml){0};
}

void nvml_describe_processes(const char *pci_address, char *text, size_t capacity)
{
    text[0] = '\0';
    struct nvml nvml = start_nvml(pci_address);
    if (!nvml.library)
        return;
    __auto_type list = FIND(nvml.library, nvmlDeviceGetComputeRunningProcesses_v2);
    nvmlProcessInfo_v2_t processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES;
    if (!list || list(nvml.gpu, &count, processes) != NVML_SUCCESS)
        count = 0;
    for (unsigned i = 0; i < LESSER(count, MAX_PROCESSES); i++)
        if (processes[i].pid != (unsigned)getpid())
            describe_process(&processes[i], text, capacity);
    stop_nvml(nvml);
}

/* Starting NVML takes too long to repeat between steps. A GPU under MIG gives no utilisation. */
struct gpu_load cuda_measure_load(struct backend *backend)
{
    struct cuda *cuda = (struct cuda *)backend;
    if (!cuda->has_tried_nvml)
        cuda->nvml = start_nvml(cuda->pci_address);
    cuda->has_tried_nvml = true;
    if (!cuda->nvml.library)
        return (struct gpu_load){0};
    __auto_type get_rates = FIND(cuda->nvml.library, nvmlDeviceGetUtilizationRates);
    __auto_type get_memory = FIND(cuda->nvml.library, nvmlDeviceGetMemoryInfo);
    nvmlUtilization_t rates;
    nvmlMemory_t memory;
    if (!get_rates || !get_memory || get_rates(cuda->nvml.gpu, &rates) != NVML_SUCCESS ||
        get_memory(cuda->nvml.gpu, &memory) != NVML_SUCCESS)
        return (struct gpu_load){0};
    return (struct gpu_load){rates.gpu / 100.0, memory.used, memory.total};
}

void cuda_stop_measuring(struct cuda *cuda)
{
    stop_nvml(cuda->nvml);
}
#else
void nvml_describe_processes(const char *pci_address, char *text, size_t capacity)
{
    (void)pci_address, (void)capacity;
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
