#include "engine/compiler/lowering.h"

#include "engine/graph/ops/operation.h"
#include "engine/graph/ops/primitives.h"

void lower_node(struct builder *builder, const struct node *node, struct value **inputs,
                struct value **results)
{
    if (builder->failed)
        return;
    builder->node = node;
    node->operation->lower(builder, inputs, results);
    /* An operation with nothing to do hands on its input, but a gradient must tell the two apart.
     */
    if (node->result_count > 0 && node->input_count > 0 && results[0] == inputs[0] &&
        !builder->failed)
        results[0] = build_alias(builder, inputs[0]);
    if (builder->failed)
        error_prefix(builder->error, "Node \"%s\" (%s)", node->name, node->operation->name);
}

void lower_from_table(struct builder *builder, const struct node *node, struct value **const *table,
                      struct value **results)
{
    struct value *inputs[MAX_NODE_INPUTS] = {0};
    for (uint32_t i = 0; i < node->input_count; i++)
        if (node->inputs[i].node != NO_NODE)
            inputs[i] = table[node->inputs[i].node][node->inputs[i].result];
    lower_node(builder, node, inputs, results);
}
