/* Lowers a graph so that most of it runs on one part of the batch at a time, in a loop whose
 * iterations share their memory. The results are those of the whole batch, but for the order of
 * sums.
 *
 *   1. What is shared, once.
 *   2. For each part, the nodes that go row by row. What the rest reads is gathered or added up.
 *   3. The rest as far as the loss, and the loss's derivative with respect to what was collected.
 *   4. For each part, those nodes again, and their gradients from those derivatives, added up.
 *   5. The rest, from what 4 collected: outputs, clipping and updates.
 *
 * The scheduler drops what nothing reads. The derivatives of a mean, weighted or masked, do not
 * depend on the model's output, so little of 2 is usually left and the model runs forward only
 * once. */
#ifndef RECURD_ENGINE_COMPILER_MICROBATCH_H
#define RECURD_ENGINE_COMPILER_MICROBATCH_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Replaces the instructions that the builder holds for the whole batch, whose values are `whole`,
 * and returns the values that replace those. A failure's statement is the reason, in lower case. */
struct value ***lower_microbatched(struct builder *builder, struct program *program,
                                   const struct graph *graph, struct value ***whole);

#endif
