/* Cuts a command's batches from data sets: shuffled, windowed, converted and one-hot encoded. */
#ifndef RECURD_WORKER_DATA_SAMPLES_H
#define RECURD_WORKER_DATA_SAMPLES_H

#include "engine/compiler/program.h"
#include "wire/messages.h"
#include "worker/data/dataset_cache.h"

#define ELEMENT(name) RECURD__V1__ELEMENT_TYPE__ELEMENT_TYPE_##name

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

/* Directly before a step is filled: has a shuffled one use the cache, unless that is NULL. */
void samples_use_cache(struct samples *samples, const struct program *program,
                       struct dataset_cache *cache, const struct held_datasets *held,
                       uint64_t host_bytes);
/* Stores the inputs of one of those steps, counted from 0. `scratch` has MAX_MESSAGE_BYTES. */
bool samples_fill(const struct samples *samples, uint32_t step, const struct program *program,
                  uint8_t *inputs, uint8_t *scratch, struct error *error);

/* Elements of float32 are copied as they are, whatever `dtype` is. */
void convert_elements(void *to, enum dtype dtype, const void *from, Recurd__V1__ElementType type,
                      size_t count);

#endif
