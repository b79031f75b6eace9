/* Compiles a graph for one set of input shapes. Each node is lowered to instructions by its
 * operation (lowering.h). If there are to be micro-batches, the graph is lowered again as a loop
 * (microbatch.h). The instructions are then ordered and their memory is planned (schedule.h). */
#ifndef RECURD_ENGINE_COMPILER_COMPILE_H
#define RECURD_ENGINE_COMPILER_COMPILE_H

#include "engine/compiler/program.h"

/* Checks shapes, differentiates, drops what nothing reads and plans the arena. It allocates no
 * device memory. There is one shape for each of the graph's inputs. */
struct program *program_compile(const struct graph *graph, const struct shape *shapes,
                                const struct variables *variables, struct error *error);

struct compile_options {
    /* Above 0, long loops keep only checkpoints for their gradient, and the batch is split into so
     * many micro-batches. The batch is the first axis of the first input, and unless `splits` is 1
     * it has more than half as many rows. Micro-batches have the same number, but for the last. */
    uint32_t splits;
    bool without_fusion; /* to test fusion against */
};

struct program *program_compile_with(const struct graph *graph, const struct shape *shapes,
                                     const struct variables *variables,
                                     struct compile_options options, struct error *error);

#endif
