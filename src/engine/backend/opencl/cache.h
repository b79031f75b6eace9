/* Keeps what a driver has compiled, in one file for each model of device.
 *
 * The directory is `kernels` in $CACHE_DIRECTORY, which systemd sets, or else in
 * $XDG_CACHE_HOME/recurd or ~/.cache/recurd. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_CACHE_H
#define RECURD_ENGINE_BACKEND_OPENCL_CACHE_H

#include "base/util.h"

#include <limits.h>
#include <stdbool.h>

#define MAX_CACHED_BYTES (64 * MIB)

struct cache_entry {
    char path[PATH_MAX]; /* empty if there is no home for it */
    char key[512];       /* everything that the contents depend on */
};

/* `model` chooses the file. What was stored with another `version` or `source` is not returned. */
void cache_locate(struct cache_entry *entry, const char *model, const char *version,
                  const char *source);

/* NULL unless the file is whole, and nobody else could have written it: it holds code.
 * The caller frees the result. */
unsigned char *cache_read(const struct cache_entry *entry, size_t *bytes);
/* On failure errno says why. */
bool cache_write(const struct cache_entry *entry, const unsigned char *contents, size_t bytes);

#endif
