/* What a step of training can be asked to report beside its outputs. The instructions for that
 * follow the updates and run only in a step that asks, so the others pay nothing and no result
 * depends on which do. */
#ifndef RECURD_ENGINE_COMPILER_GRADIENT_STATS_H
#define RECURD_ENGINE_COMPILER_GRADIENT_STATS_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Once the graph is lowered to `results`: the first gradient node's loss, and every gradient that
 * is taken with respect to a variable. */
void gradient_stats_find(struct builder *builder, struct program *program,
                         const struct graph *graph, struct value ***results);
/* Once dead code has been dropped: has fusion leave in memory those that are still computed. */
void gradient_stats_keep(const struct builder *builder);
/* Once the program's instructions are in order. Returns how many it has added. */
size_t gradient_stats_append(struct builder *builder, struct program *program);

#endif
