/* How batches are cut from data sets that are on the device: see cutting.cu. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_SAMPLES_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_SAMPLES_ABI_H

#include "engine/backend/kernels/numbers.h"

#define SHUFFLE_ROUNDS 6
#define COLUMNS_IN_A_LAUNCH 8
/* A thread finds its sample once for so many elements. */
#define CUT_PER_THREAD 8

/* See shuffle.h. */
struct shuffle {
    uint64_t count;
    int32_t in_order, half_bits;
    uint64_t keys[SHUFFLE_ROUNDS];
};

enum stored_type {
    STORED_AS_IS, /* the input's own type */
    STORED_INT32,
    STORED_INT16,
    STORED_UINT16,
    STORED_INT8,
    STORED_UINT8,
};

/* All in elements. Sample i starts at first + i sample_step, and is made of runs of `run_length`
 * that start `run_step` apart. With `one_hot`, each of those elements becomes so many. */
struct column_layout {
    uint32_t first, sample_step, run_length, run_step, one_hot;
    uint32_t width; /* of a sample in the input */
    int32_t type, to_float;
};

struct cut_table {
    struct shuffle order;
    uint64_t first;      /* the place of the first step's first sample */
    uint64_t step_words; /* from one step's inputs to the next's */
    uint32_t batch;
    struct column_layout columns[COLUMNS_IN_A_LAUNCH];
    uint64_t addresses[COLUMNS_IN_A_LAUNCH]; /* in words, within a step's inputs */
    int64_t ends[COLUMNS_IN_A_LAUNCH];       /* the columns' items are numbered end to end */
};

#endif
