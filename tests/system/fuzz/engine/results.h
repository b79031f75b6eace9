/* Runs a small program on fixed data, and compares what two programs leave. */
#ifndef RECURD_TESTS_RESULTS_H
#define RECURD_TESTS_RESULTS_H

#include "engine/runtime/workspace.h"

/* Of the variables, of the inputs, and of the outputs. */
#define MAX_SMALL_BYTES (32 * KIB)

struct run {
    struct workspace *workspace;
    struct plan *plan;
    bool is_held;
    int32_t rows_skipped; /* its inputs are the later rows of a larger batch */
    uint8_t filler;       /* of memory that the step should write before it reads */
};

bool is_quick_to_run(const struct program *program);

/* Aborts unless both give the same outputs and variables, apart from rounding. `tried` may have
 * only the last rows of each output. */
void require_same_results(struct run tried, struct run plain);

#endif
