/* Turns nodes into instructions. */
#ifndef RECURD_ENGINE_GRAPH_OPS_LOWERING_H
#define RECURD_ENGINE_GRAPH_OPS_LOWERING_H

#include "engine/ir/builder.h"

/* An array of so many, all NULL. It is NULL itself if the build has failed. */
static inline struct value **new_values(struct builder *builder, uint32_t count)
{
    return (struct value **)build_allocate(builder, count, sizeof(struct value *));
}

/* `inputs` has MAX_NODE_INPUTS, of which those that the node leaves out are NULL. */
void lower_node(struct builder *builder, const struct node *node, struct value **inputs,
                struct value **results);
/* The same, with its inputs from a table by node and result. */
void lower_from_table(struct builder *builder, const struct node *node, struct value **const *table,
                      struct value **results);
/* A whole graph, from a value for each of its inputs. Returns such a table, which points into
 * `inputs`, and is incomplete if the build has failed. */
struct value ***lower_nodes(struct builder *builder, const struct graph *graph,
                            struct value **inputs);

#endif
