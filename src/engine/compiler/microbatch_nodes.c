/* A node runs in micro-batches only if its operation's batch rule allows that, and a dry run shows
 * that its results shrink with the micro-batch. Any other runs on the whole batch, which takes more
 * memory but is never wrong.
 *
 * A scan goes row by row if every node of its body does, or is shared. The body is divided like any
 * graph: what is shared keeps the whole batch's shapes and lengths in each micro-batch, and is cut
 * where a node needs its rows. So only the states and the sequences are cut outside. */
#include "engine/compiler/microbatch_nodes.h"

#include "base/util.h"
#include "engine/graph/ops/arguments.h"
#include "engine/graph/ops/loops/scan.h"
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

bool scan_result_has_rows(const struct batch_analysis *body, uint32_t result)
{
    return result < scan_layout(body->scan).states
               ? body->scopes[result] == SCOPE_ROW
               : result_scope(body, body->graph->outputs[result]) != SCOPE_SHARED;
}

enum scope result_scope(const struct batch_analysis *analysis, struct reference result)
{
    if (result.node == NO_NODE)
        return SCOPE_SHARED;
    const struct batch_analysis *body = analysis->bodies[result.node];
    return body && !scan_result_has_rows(body, result.result) ? SCOPE_SHARED
                                                              : analysis->scopes[result.node];
}

static enum scope scope_of_input(const struct batch_analysis *analysis, const struct node *node,
                                 uint32_t input)
{
    return result_scope(analysis, node->inputs[input]);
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
    const struct batch_analysis *body = analysis->bodies[node - analysis->graph->nodes];
    if (body)
        return input > 0 && body->scopes[input - 1] == SCOPE_ROW;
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
    struct value **results = new_values(&dry_run, node->result_count);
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

static void classify_nodes(struct builder *builder, struct batch_analysis *analysis);

/* Gives an input of the body its scope, and a value of its shape. A state of the batch's length is
 * taken to have rows: if it has not, the body will not go row by row. */
static struct value *enter_body(struct builder *builder, const struct batch_analysis *analysis,
                                struct batch_analysis *body, uint32_t input)
{
    struct scan_layout layout = scan_layout(body->scan);
    const struct value *whole = whole_input(analysis, body->scan, 1 + input);
    enum scope *scope = &body->scopes[input];
    *scope = scope_of_input(analysis, body->scan, 1 + input);
    if (input < layout.states) {
        if (whole->shape.rank > 0 && whole->shape.dims[0] == analysis->batch)
            *scope = SCOPE_ROW;
        return build_value(builder, whole->shape);
    }
    if (input >= layout.states + layout.sequences)
        return placeholder_for(builder, analysis, whole, false);
    /* Along its first axis, a sequence is read whole. */
    if (*scope == SCOPE_INPUT)
        *scope = layout.axis > 0 ? SCOPE_ROW : SCOPE_SHARED;
    else if (*scope == SCOPE_ROW && layout.axis == 0)
        *scope = SCOPE_WHOLE;
    return build_value(builder, without_axis(whole->shape, layout.axis));
}

static bool body_goes_by_row(const struct batch_analysis *body)
{
    struct scan_layout layout = scan_layout(body->scan);
    bool holds = true;
    for (uint32_t i = 0; i < body->graph->node_count; i++)
        holds &= body->scopes[i] <= SCOPE_ROW;
    for (uint32_t i = 0; i < body->graph->output_count; i++)
        if (result_scope(body, body->graph->outputs[i]) != SCOPE_SHARED)
            holds &= i < layout.states ? body->scopes[i] == SCOPE_ROW : layout.axis > 0;
    return holds;
}

static enum scope classify_scan(struct builder *builder, const struct batch_analysis *analysis,
                                const struct node *scan)
{
    /* The body is lowered only for its shapes, into a list that is thrown away. */
    struct builder aside = {
        .pool = builder->pool, .variables = builder->variables, .error = builder->error};
    const struct graph *graph = scan->body;
    struct batch_analysis *body = build_allocate(&aside, 1, sizeof *body);
    struct value **inputs = new_values(&aside, graph->input_count);
    enum scope *scopes = build_allocate(&aside, graph->node_count, sizeof *scopes);
    if (!aside.failed) {
        *body = (struct batch_analysis){
            graph, NULL, analysis->batch, analysis->microbatch_rows, scan, .scopes = scopes};
        for (uint32_t i = 0; i < graph->input_count; i++)
            inputs[i] = enter_body(&aside, analysis, body, i);
        body->whole = lower_nodes(&aside, graph, inputs);
        classify_nodes(&aside, body);
    }
    builder->failed = aside.failed;
    if (aside.failed || !body_goes_by_row(body))
        return SCOPE_WHOLE;
    analysis->bodies[scan - analysis->graph->nodes] = body;
    return SCOPE_ROW;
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
    if (rule.kind == BATCH_AS_BODY)
        return classify_scan(builder, analysis, node);
    static const enum scope combined[] = {[COMBINE_NEVER] = SCOPE_WHOLE,
                                          [COMBINE_BY_SUM] = SCOPE_SUM,
                                          [COMBINE_BY_MEAN] = SCOPE_MEAN};
    enum scope scope =
        works_along_rows(analysis, node, rule.kind) ? combined[rule.combination] : SCOPE_ROW;
    return scope != SCOPE_WHOLE && shrinks_with_microbatch(builder, analysis, node, scope)
               ? scope
               : SCOPE_WHOLE;
}

/* The inputs of a body have their scopes already. */
static void classify_nodes(struct builder *builder, struct batch_analysis *analysis)
{
    const struct graph *graph = analysis->graph;
    analysis->bodies = (struct batch_analysis **)build_allocate(builder, graph->node_count,
                                                                sizeof *analysis->bodies);
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++) {
        const struct node *node = &graph->nodes[graph->order[i]];
        if (node->operation || !analysis->scan)
            analysis->scopes[graph->order[i]] = classify(builder, analysis, node);
    }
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
    classify_nodes(builder, analysis);
}
