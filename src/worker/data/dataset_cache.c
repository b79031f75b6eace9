#include "worker/data/dataset_cache.h"

#include "memory/host.h"

#include <string.h>

#define CHUNK_BYTES (64 * KIB)
#define MAX_COPIED_BYTES (1024 * MIB)
#define PARTS_OF_THE_BUDGET 8
/* Reading one sample costs about as much as copying so many bytes, and a copy's memory and its
 * entry on the ledger as much as reading so many samples. */
#define BYTES_WORTH_A_SAMPLE (16 * KIB)
#define SAMPLES_WORTH_A_COPY 256

static uint64_t copied_bytes; /* in the whole worker */

static struct charge charge_for(const struct cached_dataset *entry)
{
    uint64_t bytes = entry->bytes + DIVIDE_UP(entry->bytes, CHUNK_BYTES);
    return (struct charge){USE_STAGING, ROUND_UP(bytes, CHUNK_BYTES), 0};
}

static bool forget(struct dataset_cache *cache, struct cached_dataset *entry)
{
    bool has_copy = entry->data != NULL;
    if (has_copy) {
        struct charge charge = charge_for(entry);
        host_release(entry->data, charge.host_bytes);
        copied_bytes -= charge.host_bytes;
        cache->budget->release(cache->budget, charge);
    }
    *entry = (struct cached_dataset){0};
    return has_copy;
}

static bool is_of(const struct cached_dataset *entry, const struct held_dataset *dataset)
{
    return entry->bytes == dataset->bytes && strcmp(entry->name.text, dataset->name.text) == 0;
}

static bool is_held(const struct cached_dataset *entry, const struct held_datasets *held)
{
    for (size_t i = 0; i < held->count; i++)
        if (is_of(entry, &held->held[i]))
            return true;
    return false;
}

/* A new data set shows that those which are no longer held have had their use. */
static struct cached_dataset *entry_for(struct dataset_cache *cache,
                                        const struct held_datasets *held,
                                        const struct held_dataset *dataset)
{
    struct cached_dataset *end = cache->entries + MAX_CACHED_DATASETS, *spare = NULL;
    for (struct cached_dataset *entry = cache->entries; entry < end; entry++)
        if (is_of(entry, dataset))
            return entry;
    for (struct cached_dataset *entry = cache->entries; entry < end; entry++) {
        if (is_held(entry, held))
            continue;
        forget(cache, entry);
        spare = spare ? spare : entry;
    }
    if (spare)
        *spare = (struct cached_dataset){dataset->name, .bytes = dataset->bytes};
    return spare;
}

static void try_to_allocate(struct dataset_cache *cache, struct cached_dataset *entry,
                            uint64_t most_bytes)
{
    struct charge charge = charge_for(entry);
    if (copied_bytes + charge.host_bytes > most_bytes ||
        !cache->budget->reserve_if_free(cache->budget, charge))
        return;
    struct error ignored;
    entry->data = host_allocate(charge.host_bytes, &ignored);
    if (!entry->data) {
        cache->budget->release(cache->budget, charge);
        return;
    }
    memset(entry->data + entry->bytes, 0, DIVIDE_UP(entry->bytes, CHUNK_BYTES));
    copied_bytes += charge.host_bytes;
}

struct cached_dataset *dataset_cache_use(struct dataset_cache *cache,
                                         const struct held_datasets *held,
                                         const struct held_dataset *dataset, uint64_t samples,
                                         uint64_t host_bytes)
{
    struct cached_dataset *entry = entry_for(cache, held, dataset);
    if (!entry || entry->data)
        return entry;
    if (entry->samples_read >= SAMPLES_WORTH_A_COPY + entry->bytes / BYTES_WORTH_A_SAMPLE) {
        entry->samples_read = 0;
        try_to_allocate(cache, entry, LESSER(MAX_COPIED_BYTES, host_bytes / PARTS_OF_THE_BUDGET));
    }
    entry->samples_read += samples;
    return entry->data ? entry : NULL;
}

const uint8_t *dataset_cache_read(struct cached_dataset *copy, const struct held_dataset *dataset,
                                  uint64_t offset, uint64_t bytes, struct error *error)
{
    uint8_t *is_there = copy->data + copy->bytes;
    for (uint64_t chunk = offset / CHUNK_BYTES; chunk * CHUNK_BYTES < offset + bytes; chunk++) {
        uint64_t start = chunk * CHUNK_BYTES;
        if (!is_there[chunk] && !dataset_read(dataset, start, copy->data + start,
                                              LESSER(CHUNK_BYTES, copy->bytes - start), error))
            return NULL;
        is_there[chunk] = true;
    }
    return copy->data + offset;
}

bool dataset_cache_release(struct dataset_cache *cache)
{
    bool any = false;
    for (int i = 0; i < MAX_CACHED_DATASETS; i++)
        any |= forget(cache, &cache->entries[i]);
    return any;
}
