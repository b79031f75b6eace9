/* Cuts a command's batches from data sets: shuffled, windowed, converted and one-hot encoded. */
#ifndef RECURD_WORKER_DATA_SAMPLES_H
#define RECURD_WORKER_DATA_SAMPLES_H

#include "engine/runtime/step_buffers.h"
#include "wire/messages.h"
#include "worker/data/dataset_cache.h"
#include "worker/data/shuffle.h"

/* Sample i is `runs` runs of bytes. The first starts at first_byte + i * sample_step. */
struct column {
    const struct held_dataset *dataset;
    struct cached_dataset *copy; /* of that, for the next step; or NULL */
    Recurd__V1__ElementType type;
    uint32_t one_hot;
    uint64_t element_bytes;
    uint64_t first_byte, sample_step, sample_span;
    uint64_t runs, run_bytes, run_step;
};

struct samples {
    struct shuffle order;
    uint64_t first, batch;
    struct column columns[MAX_GRAPH_INPUTS];
};

/* Checks that each of the steps lies within its data sets. Nothing of the message is kept. */
bool samples_open(struct samples *samples, const Recurd__V1__Batches *batches,
                  const struct held_datasets *datasets, const struct program *program,
                  struct error *error);

/* Optional, and directly before a step is filled: has a shuffled one use the cache. */
void samples_use_cache(struct samples *samples, const struct program *program,
                       struct dataset_cache *cache, const struct held_datasets *held,
                       uint64_t host_bytes);
/* Stores the inputs of one of those steps, counted from 0. `scratch` has MAX_MESSAGE_BYTES. */
bool samples_fill(const struct samples *samples, uint32_t step, const struct program *program,
                  struct step_buffers *buffers, uint8_t *scratch, struct error *error);

#endif
