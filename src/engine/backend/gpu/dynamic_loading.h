/* Tables of functions from libraries that are loaded at run time. */
#ifndef RECURD_ENGINE_BACKEND_GPU_DYNAMIC_LOADING_H
#define RECURD_ENGINE_BACKEND_GPU_DYNAMIC_LOADING_H

#include <stddef.h>

struct symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
};

/* Returns the name of the first that the library lacks, or NULL. */
const char *symbols_resolve(void *library, const struct symbol *symbols, size_t count, void *table);

#endif
