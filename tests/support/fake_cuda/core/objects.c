/* The register of live objects. A handle is looked up, never followed, so a stale one is safe. */
#include <stdlib.h>

#include "core/sim.h"

/* Above anything a process maps, so the host faults here and nothing needs reserving. */
#define FIRST_ADDRESS UINT64_C(0x00d0000000000000)
#define ADDRESS_GAP (UINT64_C(1) << 20)
/* Addresses have the alignment that cuMemAlloc promises, and no more. */
#define ALIGNMENT 256

static const char *const kind_names[SIM_KINDS] = {
    [SIM_DEVICE_MEMORY] = "device allocation",
    [SIM_PINNED_MEMORY] = "pinned allocation",
    [SIM_RESERVATION] = "address reservation",
    [SIM_PAGES] = "memory handle",
    [SIM_STREAM] = "stream",
    [SIM_EVENT] = "event",
    [SIM_MODULE] = "module",
    [SIM_GRAPH] = "graph",
    [SIM_EXECUTABLE_GRAPH] = "executable graph",
    [SIM_CUBLAS_HANDLE] = "cuBLAS handle",
    [SIM_CUDNN_HANDLE] = "cuDNN handle",
    [SIM_TENSOR_DESCRIPTOR] = "tensor descriptor",
    [SIM_DROPOUT_DESCRIPTOR] = "dropout descriptor",
    [SIM_RNN_DESCRIPTOR] = "RNN descriptor",
    [SIM_DATA_DESCRIPTOR] = "RNN data descriptor",
    [SIM_FILTER_DESCRIPTOR] = "filter descriptor",
    [SIM_CONVOLUTION_DESCRIPTOR] = "convolution descriptor",
};

static struct sim_object *objects[SIM_KINDS];
static uint64_t next_address = FIRST_ADDRESS + ALIGNMENT;

/* An orphan outlived its context. It can no longer be used, but still counts as a leak. */
static bool is_orphan(const struct sim_object *object)
{
    return object->kind < SIM_TENSOR_DESCRIPTOR &&
           object->context_generation != sim.context_generation;
}

void *sim_create(enum sim_kind kind, size_t object_bytes, uint64_t span)
{
    struct sim_object *object = sim_calloc(object_bytes);
    *object = (struct sim_object){
        .next = objects[kind],
        .kind = kind,
        .address = next_address,
        .span = span,
        .context_generation = sim.context_generation,
    };
    next_address += (span / ADDRESS_GAP + 2) * ADDRESS_GAP;
    objects[kind] = object;
    return object;
}

void *sim_handle(const void *object)
{
    return (void *)(uintptr_t)((const struct sim_object *)object)->address;
}

void *sim_find_spanning(enum sim_kind kind, uint64_t address)
{
    for (struct sim_object *object = objects[kind]; object; object = object->next)
        if (address - object->address < object->span && !is_orphan(object))
            return object;
    return NULL;
}

void *sim_find(enum sim_kind kind, const void *handle)
{
    struct sim_object *object = sim_find_spanning(kind, (uintptr_t)handle);
    SIM_REQUIRE(object && sim_handle(object) == handle, NULL, "%p is not a live %s", handle,
                kind_names[kind]);
    return object;
}

static void unlink_and_free(struct sim_object **link)
{
    struct sim_object *object = *link;
    *link = object->next;
    if (object->release)
        object->release(object);
    free(object);
}

void sim_destroy(void *object)
{
    struct sim_object **link = &objects[((struct sim_object *)object)->kind];
    while (*link != object)
        link = &(*link)->next;
    unlink_and_free(link);
}

void sim_destroy_orphans(void)
{
    for (int kind = 0; kind < SIM_KINDS; kind++) {
        for (struct sim_object **link = &objects[kind]; *link;) {
            if (is_orphan(*link))
                unlink_and_free(link);
            else
                link = &(*link)->next;
        }
    }
}

int sim_count_objects(void)
{
    int count = 0;
    for (int kind = 0; kind < SIM_KINDS; kind++)
        for (const struct sim_object *object = objects[kind]; object; object = object->next)
            count++;
    return count;
}

uint64_t sim_total_span(enum sim_kind kind)
{
    uint64_t total = 0;
    for (const struct sim_object *object = objects[kind]; object; object = object->next)
        total += is_orphan(object) ? 0 : object->span;
    return total;
}

bool sim_is_device_address(const void *pointer)
{
    return (uintptr_t)pointer >= FIRST_ADDRESS;
}
