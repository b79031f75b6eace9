/* Whether a batch may be cut into smaller ones, each run as a step of its own. Unlike the
 * micro-batches of microbatch.h, those need memory for only their share of the inputs and outputs.
 */
#ifndef RECURD_ENGINE_COMPILER_ROW_INDEPENDENCE_H
#define RECURD_ENGINE_COMPILER_ROW_INDEPENDENCE_H

#include "engine/graph/graph.h"
#include "engine/ir/variable_table.h"

/* True if the graph writes no variable, and each row of its outputs depends only on that row of
 * its inputs: not on other rows, on its position or on the size of the batch. False where in doubt.
 */
bool rows_are_independent(const struct graph *graph, const struct shape *shapes,
                          const struct variables *variables);

#endif
