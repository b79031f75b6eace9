#include "engine/graph/ops/lowering.h"

#include "engine/graph/ops/arguments.h"
#include "engine/graph/ops/operation.h"
#include "engine/graph/ops/primitives.h"

static enum precision precision_attribute(struct builder *builder)
{
    static const char *const words[] = {PRECISION_WORDS, NULL};
    return node_attribute(builder->node, "precision")
               ? choice_attribute(builder, "precision", words)
               : PRECISION_UNSTATED;
}

void lower_node(struct builder *builder, const struct node *node, struct value **inputs,
                struct value **results)
{
    if (builder->failed)
        return;
    builder->node = node;
    builder->gradient_order += node->gradient_order;
    builder->precision = precision_attribute(builder);
    node->operation->lower(builder, inputs, results);
    builder->gradient_order -= node->gradient_order;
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

struct value ***lower_nodes(struct builder *builder, const struct graph *graph,
                            struct value **inputs)
{
    const struct node *outer = builder->node;
    struct value ***table =
        (struct value ***)build_allocate(builder, graph->node_count, sizeof *table);
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++) {
        uint32_t index = graph->order[i];
        const struct node *node = &graph->nodes[index];
        if (index < graph->input_count) {
            table[index] = inputs + index;
            continue;
        }
        table[index] = new_values(builder, node->result_count);
        lower_from_table(builder, node, table, table[index]);
    }
    builder->node = outer;
    return table;
}
