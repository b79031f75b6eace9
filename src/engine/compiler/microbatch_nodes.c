/* A node runs in micro-batches only if its operation's batch rule allows that, and a dry run shows
 * that its results shrink with the micro-batch. Any other runs on the whole batch, which takes more
 * memory but is never wrong. */
#include "engine/compiler/microbatch_nodes.h"

#include "base/util.h"
#include "engine/graph/ops/lowering.h"
#include "engine/graph/ops/operation.h"
#include "engine/graph/ops/primitives.h"

#define DRY_RUN_POOL_BYTES MIB
/* NULL for an input that the node leaves out. */
static const struct value *whole_input(const struct batch_analysis *analysis,
                                       const struct node *node, uint32_t input)
{
    struct reference from = node->inputs[input];
    return from.node == NO_NODE ? NULL : analysis->whole[from.node][from.result];
}

static enum scope scope_of_input(const struct batch_analysis *analysis, const struct node *node,
                                 uint32_t input)
{
    return node->inputs[input].node == NO_NODE ? SCOPE_SHARED
                                               : analysis->scopes[node->inputs[input].node];
}

static struct shape result_shape(const struct batch_analysis *analysis, const struct node *node,
                                 uint32_t result)
{
    return analysis->whole[node - analysis->graph->nodes][result]->shape;
}

static struct batch_rule rule_of(const struct batch_analysis *analysis, const struct node *node)
{
    struct batch_rule rule = node->operation->batch;
    return rule.refine ? rule.refine(node, whole_input(analysis, node, 0)->shape,
                                     result_shape(analysis, node, 0))
                       : rule;
}

static bool works_along_rows(const struct batch_analysis *analysis, const struct node *node,
                             enum batch_kind kind)
{
    struct shape shape = whole_input(analysis, node, 0)->shape;
    if (kind == BATCH_UNLESS_AXIS_0)
        return is_first_axis(node_number(node, "axis", -1), shape);
    const struct attribute *axes = node_attribute(node, "axes");
    bool found = !axes;
    for (int i = 0; axes && i < axes->count; i++)
        found |= is_first_axis((double)axes->integers[i], shape);
    return kind == BATCH_UNLESS_AXES_0 && found;
}

static bool may_carry_rows(const struct batch_analysis *analysis, const struct node *node,
                           struct batch_rule rule, uint32_t input)
{
    const struct value *value = whole_input(analysis, node, input);
    if (!value || value->shape.rank == 0)
        return false;
    return rule.row_inputs == ALIGNED ? value->shape.rank == result_shape(analysis, node, 0).rank
                                      : has_input(rule.row_inputs, input);
}

/* 0 if none of the inputs that may carry rows does. */
int32_t batch_first_axis(const struct batch_analysis *analysis, const struct node *node)
{
    struct batch_rule rule = rule_of(analysis, node);
    for (uint32_t i = 0; i < node->input_count; i++)
        if (scope_of_input(analysis, node, i) != SCOPE_SHARED &&
            may_carry_rows(analysis, node, rule, i))
            return whole_input(analysis, node, i)->shape.dims[0];
    return 0;
}

bool batch_cuts_input(const struct batch_analysis *analysis, const struct node *node,
                      uint32_t input, int32_t first_axis)
{
    struct batch_rule rule = rule_of(analysis, node);
    const struct value *value = whole_input(analysis, node, input);
    if (!value)
        return false;
    if (has_input(rule.size_inputs, input))
        return value->length > 0 && value->length % analysis->batch == 0;
    return may_carry_rows(analysis, node, rule, input) && value->shape.dims[0] == first_axis;
}

struct shape microbatch_shape(const struct batch_analysis *analysis, struct shape whole,
                              int32_t microbatch_rows)
{
    whole.dims[0] = whole.dims[0] / analysis->batch * microbatch_rows;
    return whole;
}

static struct value *placeholder_for(struct builder *dry_run, const struct batch_analysis *analysis,
                                     const struct value *whole, bool is_cut)
{
    if (whole->is_length)
        return build_length(dry_run,
                            is_cut ? whole->length / analysis->batch * analysis->microbatch_rows
                                   : whole->length);
    return build_value(dry_run,
                       is_cut ? microbatch_shape(analysis, whole->shape, analysis->microbatch_rows)
                              : whole->shape);
}

/* Lowers the node for one micro-batch, to see its shapes. This is what tells a reshape or a
 * transposition that keeps the rows apart from one that does not. */
static bool shrinks_with_microbatch(struct builder *builder, const struct batch_analysis *analysis,
                                    const struct node *node, enum scope scope)
{
    struct pool pool = {.limit_bytes = DRY_RUN_POOL_BYTES};
    struct error failure;
    struct builder dry_run = {.pool = &pool, .variables = builder->variables, .error = &failure};
    struct value *inputs[MAX_NODE_INPUTS] = {0};
    struct value **results =
        (struct value **)build_allocate(&dry_run, node->result_count, sizeof *results);
    int32_t first_axis = batch_first_axis(analysis, node);
    bool shrinks = first_axis > 0;
    for (uint32_t i = 0; shrinks && i < node->input_count; i++) {
        bool is_cut = batch_cuts_input(analysis, node, i, first_axis);
        shrinks = is_cut || scope_of_input(analysis, node, i) != SCOPE_ROW;
        if (whole_input(analysis, node, i))
            inputs[i] = placeholder_for(&dry_run, analysis, whole_input(analysis, node, i), is_cut);
    }
    if (shrinks)
        lower_node(&dry_run, node, inputs, results);
    shrinks &= !dry_run.failed && !dry_run.first_update;
    for (uint32_t i = 0; shrinks && i < node->result_count; i++) {
        struct shape whole = result_shape(analysis, node, i);
        if (scope == SCOPE_ROW)
            shrinks = whole.rank > 0 && whole.dims[0] % analysis->batch == 0 &&
                      shape_equal(results[i]->shape,
                                  microbatch_shape(analysis, whole, analysis->microbatch_rows));
        else
            shrinks = shape_equal(results[i]->shape, whole);
    }
    if (pool.refused) {
        builder->failed = true;
        *builder->error = failure;
    }
    pool_clear(&pool);
    return shrinks;
}

/* Its gradient must have what flows to it from every reader, and only the whole batch has that. */
static bool is_source(const struct batch_analysis *analysis, const struct node *node)
{
    for (uint32_t i = 1; analysis->gradient && i < analysis->gradient->input_count; i++)
        if (analysis->gradient->inputs[i].node == (uint32_t)(node - analysis->graph->nodes))
            return true;
    return false;
}

static enum scope classify(struct builder *builder, const struct batch_analysis *analysis,
                           const struct node *node)
{
    if (node->result_count == 0 || node == analysis->gradient)
        return SCOPE_WHOLE;
    struct value *result = analysis->whole[node - analysis->graph->nodes][0];
    if (!node->operation)
        return result->shape.rank > 0 && result->shape.dims[0] == analysis->batch ? SCOPE_INPUT
                                                                                  : SCOPE_SHARED;
    enum scope widest = SCOPE_SHARED;
    for (uint32_t i = 0; i < node->input_count; i++)
        widest = GREATER(widest, scope_of_input(analysis, node, i));
    if (widest == SCOPE_SHARED && node->operation->batch.has_one_use)
        return SCOPE_WHOLE;
    if (widest == SCOPE_SHARED || result->is_length)
        return SCOPE_SHARED;
    struct batch_rule rule = rule_of(analysis, node);
    if (widest > SCOPE_ROW || rule.kind == BATCH_WHOLE || is_source(analysis, node))
        return SCOPE_WHOLE;
    static const enum scope combined[] = {[COMBINE_NEVER] = SCOPE_WHOLE,
                                          [COMBINE_BY_SUM] = SCOPE_SUM,
                                          [COMBINE_BY_MEAN] = SCOPE_MEAN};
    enum scope scope =
        works_along_rows(analysis, node, rule.kind) ? combined[rule.combination] : SCOPE_ROW;
    return scope != SCOPE_WHOLE && shrinks_with_microbatch(builder, analysis, node, scope)
               ? scope
               : SCOPE_WHOLE;
}

static bool takes_gradient(const struct node *node)
{
    bool takes = node->operation && node->operation->takes_gradient;
    for (uint32_t i = 0; node->body && i < node->body->node_count; i++)
        takes |= takes_gradient(&node->body->nodes[i]);
    return takes;
}

void batch_classify(struct builder *builder, struct batch_analysis *analysis)
{
    const struct graph *graph = analysis->graph;
    for (const struct node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!takes_gradient(node))
            continue;
        if (node->body)
            (void)BUILD_FAIL(builder, NULL, "a loop takes a gradient");
        if (analysis->gradient)
            (void)BUILD_FAIL(builder, NULL, "the graph takes more than one gradient");
        analysis->gradient = node;
    }
    analysis->scopes = build_allocate(builder, graph->node_count, sizeof *analysis->scopes);
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++)
        analysis->scopes[graph->order[i]] =
            classify(builder, analysis, &graph->nodes[graph->order[i]]);
}
