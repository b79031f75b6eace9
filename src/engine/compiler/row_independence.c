#include "engine/compiler/row_independence.h"

#include "engine/compiler/microbatch_nodes.h"
#include "engine/graph/ops/lowering.h"
#include "engine/graph/ops/operation.h"

/* A shared node is "sized" if its value or its shape follows from the size of the batch. It does no
 * harm while it only gives a shape, or is a tensor with the same numbers in each row. */
struct analysis {
    struct batch_analysis batch;
    bool *is_sized; /* by node */
};

static bool has_rows(const struct analysis *analysis, uint32_t node)
{
    return analysis->batch.scopes[node] == SCOPE_ROW || analysis->batch.scopes[node] == SCOPE_INPUT;
}

static const struct value *value_at(const struct analysis *analysis, struct reference reference)
{
    return analysis->batch.whole[reference.node][reference.result];
}

static bool measures_batch(const struct analysis *analysis, const struct node *length)
{
    struct reference from = length->inputs[0];
    return (has_rows(analysis, from.node) || analysis->is_sized[from.node]) &&
           is_first_axis(node_number(length, "axis", 0), value_at(analysis, from)->shape);
}

/* `result` is the node's first. */
static bool may_read_sized(const struct analysis *analysis, const struct node *node, uint32_t input,
                           const struct value *result)
{
    const struct batch_analysis *batch = &analysis->batch;
    bool by_row = has_rows(analysis, (uint32_t)(node - batch->graph->nodes));
    const struct value *read = value_at(analysis, node->inputs[input]);
    const struct batch_rule *rule = &node->operation->batch;
    if (read->is_length)
        return (result->is_length && rule->scales_lengths) ||
               (has_input(rule->size_inputs, input) && (by_row || rule->repeats_rows));
    if (by_row)
        return batch_cuts_input(batch, node, input, batch_first_axis(batch, node));
    return rule->kind == BATCH_ELEMENTWISE && read->shape.rank == result->shape.rank;
}

static bool keeps_rows_apart(struct analysis *analysis, uint32_t index)
{
    const struct node *node = &analysis->batch.graph->nodes[index];
    enum scope scope = analysis->batch.scopes[index];
    if (!node->operation)
        return scope == SCOPE_INPUT;
    if (scope > SCOPE_ROW)
        return false;
    if (node->operation->batch.measures_axis) {
        analysis->is_sized[index] = measures_batch(analysis, node);
        return true;
    }
    for (uint32_t i = 0; i < node->input_count; i++) {
        uint32_t from = node->inputs[i].node;
        if (from == NO_NODE || !analysis->is_sized[from])
            continue;
        if (!may_read_sized(analysis, node, i, analysis->batch.whole[index][0]))
            return false;
        analysis->is_sized[index] = scope == SCOPE_SHARED;
    }
    return true;
}

static struct value ***lower_whole(struct builder *builder, const struct graph *graph,
                                   const struct shape *shapes)
{
    struct value **inputs =
        (struct value **)build_allocate(builder, graph->input_count, sizeof *inputs);
    for (uint32_t i = 0; inputs && i < graph->input_count; i++)
        inputs[i] = build_value(builder, shapes[i]);
    return lower_nodes(builder, graph, inputs);
}

bool rows_are_independent(const struct graph *graph, const struct shape *shapes,
                          const struct variables *variables)
{
    if (graph->input_count == 0 || shapes[0].rank == 0)
        return false;
    struct pool pool = {.limit_bytes = PROGRAM_POOL_BYTES};
    struct error ignored;
    struct builder builder = {.pool = &pool, .variables = variables, .error = &ignored};
    struct analysis analysis = {
        {graph, lower_whole(&builder, graph, shapes), shapes[0].dims[0], .microbatch_rows = 1},
        .is_sized = build_allocate(&builder, graph->node_count, sizeof(bool))};
    /* A random number depends on its position. */
    bool holds = !builder.failed && !builder.first_update && !builder.draws_random;
    if (holds)
        batch_classify(&builder, &analysis.batch);
    holds &= !builder.failed;
    for (uint32_t i = 0; holds && i < graph->node_count; i++)
        holds = keeps_rows_apart(&analysis, graph->order[i]);
    for (uint32_t i = 0; holds && i < graph->output_count; i++)
        holds = has_rows(&analysis, graph->outputs[i].node);
    pool_clear(&pool);
    return holds;
}
