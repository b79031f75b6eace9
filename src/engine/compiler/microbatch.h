/* Micro-batching: lowers a graph so that most of it runs on a few of the batch's rows at a time, in
 * a loop whose iterations share their memory. The results are those of the whole batch, but for
 * the order of sums.
 *
 * microbatch_nodes.h divides the graph in two. The nodes f that go row by row give y_m = f(x_m, w)
 * for the micro-batch x_m and the variables w. The rest, g, reads the boundary y, which is all the
 * y_m joined or added up, and gives the loss L = g(y, w). By the chain rule,
 *
 *   dL/dw = dg/dw + the sum over m of (dL/dy_m) (dy_m/dw)
 *
 * so once dL/dy is known, each micro-batch can be differentiated alone. The passes are:
 *
 *   1. What is shared, once.
 *   2. For each micro-batch, f, whose results are collected into y.
 *   3. g as far as the loss, and then dL/dy and dg/dw.
 *   4. For each micro-batch, f again, and its term of the sum.
 *   5. The rest, from what 4 collected: outputs, clipping and updates.
 *
 * The scheduler drops what nothing reads. For a mean, weighted or masked, dL/dy does not depend on
 * the model's output, so little of 2 is usually left and the model runs forward only once. */
#ifndef RECURD_ENGINE_COMPILER_MICROBATCH_H
#define RECURD_ENGINE_COMPILER_MICROBATCH_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Replaces the instructions that the builder holds for the whole batch, whose values are `whole`,
 * and returns the values that replace those. A failure's statement is the reason, in lower case. */
struct value ***lower_microbatched(struct builder *builder, struct program *program,
                                   const struct graph *graph, struct value ***whole);

#endif
