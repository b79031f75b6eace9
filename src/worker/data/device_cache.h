/* Copies of a workspace's data sets on the device, where batches are then cut.
 *
 * A copy is made once a 64th of its data set's size has been read. It is filled from the start, a
 * few times as fast as steps read batches, so no step waits long, and it is whole early in the
 * first epoch. Each piece is held to its checksums on the way, and the range of its elements is
 * noted. A batch is cut on the device only if those ranges prove that the host would not refuse it.
 *
 * Like a captured graph a copy is on the ledger, is made only if the memory is free, and is given
 * up when memory is short. Until it is whole, and whenever there is none, the host cuts the
 * batches. */
#ifndef RECURD_WORKER_DATA_DEVICE_CACHE_H
#define RECURD_WORKER_DATA_DEVICE_CACHE_H

#include "engine/ir/id_checks.h"
#include "engine/runtime/workspace_state.h"
#include "worker/data/samples.h"

#define MAX_DEVICE_COPIES 16

struct device_copy {
    struct dataset_name name; /* which fixes the contents; empty in a free entry */
    Recurd__V1__ElementType type;
    uint64_t bytes, loaded_bytes;
    uint64_t bytes_before_next_try; /* that steps are to read */
    struct arena memory;
    struct id_range range; /* of what is loaded, if that is all finite */
    bool has_fractions;
    bool is_useless; /* it is damaged, or not all finite */
};

struct device_cache {
    struct device_copy entries[MAX_DEVICE_COPIES];
    bool is_in_use; /* by a step that is being queued, so it cannot be released */
    struct cut cut;
    struct cut_column columns[MAX_GRAPH_INPUTS];
};

/* The samples of a command, and what they are for. */
struct sample_source {
    const struct samples *samples;
    const struct held_datasets *held;
    struct workspace *workspace;
    const struct program *program;
};

/* How the device cuts the batches from the command's step on, until the cache is next called. NULL
 * if the host has to. */
const struct cut *device_cache_cut(struct device_cache *cache, struct sample_source source,
                                   uint32_t step);
/* For each step that the host cuts. True if all its data sets are on their way to the device.
 * `scratch` has MAX_MESSAGE_BYTES. */
bool device_cache_load_more(struct device_cache *cache, struct sample_source source,
                            uint8_t *scratch);
/* False if it had no copy. */
bool device_cache_release(struct device_cache *cache);
/* Likewise, but none is made again until its size has been read. */
bool device_cache_evict(struct device_cache *cache);

#endif
