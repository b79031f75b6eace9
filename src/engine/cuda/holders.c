/* Asks NVML, which comes with the driver, who holds a card's memory. */
#include "engine/cuda/device.h"

#if __has_include(<nvml.h>)
#include "base/util.h"

#include <dlfcn.h>
#include <nvml.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_HOLDERS 64
#define FIND(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void describe_holder(const nvmlProcessInfo_t *holder, char *text, size_t capacity)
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

void describe_holders(const char *bus_id, char *text, size_t capacity)
{
    text[0] = '\0';
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library)
        return;
    __auto_type start = FIND(library, nvmlInit_v2);
    __auto_type stop = FIND(library, nvmlShutdown);
    __auto_type find_card = FIND(library, nvmlDeviceGetHandleByPciBusId_v2);
    __auto_type list = FIND(library, nvmlDeviceGetComputeRunningProcesses_v3);
    if (start && stop && find_card && list && start() == NVML_SUCCESS) {
        nvmlDevice_t card;
        nvmlProcessInfo_t holders[MAX_HOLDERS];
        unsigned count = MAX_HOLDERS;
        if (find_card(bus_id, &card) != NVML_SUCCESS || list(card, &count, holders) != NVML_SUCCESS)
            count = 0;
        for (unsigned i = 0; i < LESSER(count, MAX_HOLDERS); i++)
            if (holders[i].pid != (unsigned)getpid())
                describe_holder(&holders[i], text, capacity);
        stop();
    }
    dlclose(library);
}
#else
void describe_holders(const char *bus_id, char *text, size_t capacity)
{
    (void)bus_id, (void)capacity;
    text[0] = '\0';
}
#endif
