/* Copies of a workspace's data sets in the worker's memory, for shuffled batches.
 *
 * A shuffled batch costs a system call and a checksum for each sample, which is more than all else
 * that the host does for a small step on a GPU. So once a data set has been read often enough to
 * pay for it, it gets a copy. That is filled a chunk at a time, as samples are asked for, and each
 * chunk is checked as it comes. Like a captured graph a copy is on the ledger, is made only if the
 * memory is free, and is given up when memory is short. */
#ifndef RECURD_WORKER_DATA_DATASET_CACHE_H
#define RECURD_WORKER_DATA_DATASET_CACHE_H

#include "memory/ledger.h"
#include "worker/data/datasets.h"

#define MAX_CACHED_DATASETS 8

struct cached_dataset {
    struct dataset_name name; /* which fixes the contents; empty in a free entry */
    uint64_t bytes;
    uint64_t samples_read; /* while it had no copy */
    uint8_t *data;         /* or NULL; after `bytes` of them, a flag for each chunk that is there */
};

struct dataset_cache {
    struct budget *budget;
    struct cached_dataset entries[MAX_CACHED_DATASETS];
};

/* Before so many samples are read from one of `held`. NULL if it has no copy, for now. All of the
 * worker's copies together stay within an eighth of `host_bytes`. */
struct cached_dataset *dataset_cache_use(struct dataset_cache *cache,
                                         const struct held_datasets *held,
                                         const struct held_dataset *dataset, uint64_t samples,
                                         uint64_t host_bytes);
/* Gives those bytes of the data set, which last until the cache is released. */
const uint8_t *dataset_cache_read(struct cached_dataset *copy, const struct held_dataset *dataset,
                                  uint64_t offset, uint64_t bytes, struct error *error);
/* False if it had no copy. */
bool dataset_cache_release(struct dataset_cache *cache);

#endif
