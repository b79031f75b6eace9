/* For an operation that is lowered to others which primitives.h does not offer. */
#ifndef RECURD_ENGINE_GRAPH_OPS_COMPOSITION_H
#define RECURD_ENGINE_GRAPH_OPS_COMPOSITION_H

#include "engine/graph/ops/registry.h"

/* The result of the operation `name`, without attributes. It has one input or two. */
static inline struct value *build_operation(struct builder *builder, const char *name,
                                            struct value *first, struct value *second)
{
    if (builder->failed)
        return &builder->placeholder;
    const struct node *outer = builder->node;
    struct node node = {outer->name, operation_find(name), .input_count = second ? 2 : 1,
                        .result_count = 1};
    struct value *result = &builder->placeholder;
    builder->node = &node;
    node.operation->lower(builder, (struct value *[]){first, second}, &result);
    builder->node = outer;
    return result;
}

#endif
