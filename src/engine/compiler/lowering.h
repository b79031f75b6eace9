/* Turns one node into instructions. */
#ifndef RECURD_ENGINE_COMPILER_LOWERING_H
#define RECURD_ENGINE_COMPILER_LOWERING_H

#include "engine/ir/builder.h"

/* `inputs` has MAX_NODE_INPUTS, of which those that the node leaves out are NULL. */
void lower_node(struct builder *builder, const struct node *node, struct value **inputs,
                struct value **results);
/* The same, with its inputs from a table by node and result. */
void lower_from_table(struct builder *builder, const struct node *node, struct value **const *table,
                      struct value **results);

#endif
