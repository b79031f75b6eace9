#include "engine/backend/gpu/dynamic_loading.h"

#include <dlfcn.h>
#include <string.h>

const char *symbols_resolve(void *library, const struct symbol *symbols, size_t count, void *table)
{
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return symbols[i].name;
        memcpy((char *)table + symbols[i].offset, (void *)&address, sizeof address);
    }
    return NULL;
}
