#include "engine/compiler/row_independence.h"

#include "engine/compiler/microbatch_nodes.h"
#include "engine/graph/ops/loops/scan.h"
#include "engine/graph/ops/lowering.h"
#include "engine/graph/ops/operation.h"

/* A shared node is "sized" if its value or its shape follows from the size of the batch. It does no
 * harm while it only gives a shape, or is a tensor with the same numbers in each row. */
struct analysis {
    struct builder *builder;
    const struct batch_analysis *batch;
    bool *is_sized; /* by node */
};

static bool has_rows(const struct analysis *analysis, struct reference result)
{
    enum scope scope = result_scope(analysis->batch, result);
    return scope == SCOPE_ROW || scope == SCOPE_INPUT;
}

static const struct value *value_at(const struct analysis *analysis, struct reference reference)
{
    return analysis->batch->whole[reference.node][reference.result];
}

/* Whether it shrinks to the right thing with the batch. */
static bool follows_batch(const struct analysis *analysis, struct reference result)
{
    return has_rows(analysis, result) || analysis->is_sized[result.node];
}

static bool measures_batch(const struct analysis *analysis, const struct node *length)
{
    struct reference from = length->inputs[0];
    return follows_batch(analysis, from) &&
           is_first_axis(node_number(length, "axis", 0), value_at(analysis, from)->shape);
}

/* For a shared node. `result` is its first. */
static bool may_read_sized(const struct analysis *analysis, const struct node *node, uint32_t input,
                           const struct value *result)
{
    const struct value *read = value_at(analysis, node->inputs[input]);
    const struct batch_rule *rule = &node->operation->batch;
    if (read->is_length)
        return (result->is_length && rule->scales_lengths) ||
               (has_input(rule->size_inputs, input) && rule->repeats_rows);
    return rule->kind == BATCH_ELEMENTWISE && read->shape.rank == result->shape.rank;
}

/* A node that goes row by row must take a share of just those inputs that follow the batch. */
static bool cuts_what_follows_batch(const struct analysis *analysis, const struct node *node)
{
    int32_t first_axis = batch_first_axis(analysis->batch, node);
    bool holds = true;
    for (uint32_t i = 0; holds && i < node->input_count; i++)
        holds = node->inputs[i].node == NO_NODE ||
                follows_batch(analysis, node->inputs[i]) ==
                    batch_cuts_input(analysis->batch, node, i, first_axis);
    return holds;
}

static bool nodes_keep_rows_apart(struct analysis *analysis);

/* The count, and every result without rows, must not follow the batch. */
static bool scan_keeps_rows_apart(const struct analysis *analysis,
                                  const struct batch_analysis *batch)
{
    const struct graph *graph = batch->graph;
    const struct reference *given = batch->scan->inputs + 1;
    struct scan_layout layout = scan_layout(batch->scan);
    struct analysis body = {analysis->builder, batch,
                            build_allocate(analysis->builder, graph->node_count, sizeof(bool))};
    bool holds = body.is_sized && !follows_batch(analysis, given[-1]);
    for (uint32_t i = 0; holds && i < graph->input_count; i++) {
        bool is_state = i < layout.states,
             is_sequence = !is_state && i < layout.states + layout.sequences;
        body.is_sized[i] =
            analysis->is_sized[given[i].node] && !is_state && !(is_sequence && layout.axis == 0);
        holds = follows_batch(analysis, given[i]) == follows_batch(&body, (struct reference){i, 0});
    }
    holds = holds && nodes_keep_rows_apart(&body);
    for (uint32_t i = 0; holds && i < graph->output_count; i++)
        holds = scan_result_has_rows(batch, i) == follows_batch(&body, graph->outputs[i]);
    return holds;
}

static bool keeps_rows_apart(struct analysis *analysis, uint32_t index)
{
    const struct batch_analysis *batch = analysis->batch;
    const struct node *node = &batch->graph->nodes[index];
    enum scope scope = batch->scopes[index];
    if (!node->operation)
        return batch->scan || scope == SCOPE_INPUT;
    if (batch->bodies[index])
        return scan_keeps_rows_apart(analysis, batch->bodies[index]);
    if (scope != SCOPE_SHARED)
        return scope == SCOPE_ROW && cuts_what_follows_batch(analysis, node);
    if (node->operation->batch.measures_axis) {
        analysis->is_sized[index] = measures_batch(analysis, node);
        return true;
    }
    for (uint32_t i = 0; i < node->input_count; i++) {
        uint32_t from = node->inputs[i].node;
        if (from == NO_NODE || !analysis->is_sized[from])
            continue;
        if (!may_read_sized(analysis, node, i, batch->whole[index][0]))
            return false;
        analysis->is_sized[index] = true;
    }
    return true;
}

static bool nodes_keep_rows_apart(struct analysis *analysis)
{
    const struct graph *graph = analysis->batch->graph;
    bool holds = true;
    for (uint32_t i = 0; holds && i < graph->node_count; i++)
        holds = keeps_rows_apart(analysis, graph->order[i]);
    return holds;
}

static struct value ***lower_whole(struct builder *builder, const struct graph *graph,
                                   const struct shape *shapes)
{
    struct value **inputs = new_values(builder, graph->input_count);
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
    struct batch_analysis batch = {graph, lower_whole(&builder, graph, shapes), shapes[0].dims[0],
                                   .microbatch_rows = 1};
    struct analysis analysis = {&builder, &batch,
                                build_allocate(&builder, graph->node_count, sizeof(bool))};
    /* A random number depends on its position. */
    bool holds = !builder.failed && !builder.first_update && !builder.draws_random;
    if (holds)
        batch_classify(&builder, &batch);
    holds = holds && !builder.failed && nodes_keep_rows_apart(&analysis);
    for (uint32_t i = 0; holds && i < graph->output_count; i++)
        holds = has_rows(&analysis, graph->outputs[i]);
    pool_clear(&pool);
    return holds;
}
