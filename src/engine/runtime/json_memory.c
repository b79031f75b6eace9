#include "engine/runtime/json_memory.h"

#include <jansson.h>
#include <stdlib.h>

static _Thread_local bool was_refused;

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    was_refused |= !memory;
    return memory;
}

void json_memory_watch(void)
{
    json_set_alloc_funcs(allocate, free);
    was_refused = false;
}

bool json_memory_sufficed(struct error *error)
{
    return !was_refused || FAIL_OUT_OF_MEMORY(error);
}
