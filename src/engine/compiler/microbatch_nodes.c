/* An operation runs in parts only if it is listed here, and a test graph shows that its results
 * shrink with the part. Any other runs on the whole batch, which takes more memory but is never
 * wrong. */
#include "engine/compiler/microbatch_nodes.h"

#include "base/util.h"
#include "engine/compiler/lowering.h"
#include "engine/graph/ops/family.h"
#include "engine/graph/ops/operation.h"
#include "engine/graph/ops/registry.h"

#include <string.h>

#define DRY_RUN_POOL_BYTES MIB
/* Each input with as many axes as the result, whose first axes broadcasting lines up. */
#define ALIGNED 0u
#define INPUT(index) (1u << (index))

enum row_trait {
    ANY_AXIS,
    NOT_AXIS_0,  /* it works along its `axis`, by default the last */
    NOT_AXES_0,  /* it works along its `axes`, by default all */
    TAKES_SHAPE, /* its input 1 may be the length of the result's first axis */
};

static const struct row_rule {
    const char *operation;
    uint32_t inputs; /* that may carry rows */
    enum row_trait trait;
    enum scope over_rows; /* if it does work along axis 0 */
} rules[] = {
#define RULE(operation, inputs, trait) {operation, inputs, trait, SCOPE_WHOLE}
    RULE("where", ALIGNED, ANY_AXIS),
    RULE("identity", ALIGNED, ANY_AXIS),
    RULE("stop_gradient", ALIGNED, ANY_AXIS),
    RULE("dropout", ALIGNED, ANY_AXIS),
    RULE("reshape", INPUT(0), TAKES_SHAPE),
    RULE("broadcast", ALIGNED, TAKES_SHAPE),
    RULE("expand_dims", INPUT(0), ANY_AXIS),
    RULE("squeeze", INPUT(0), NOT_AXIS_0),
    RULE("transpose", INPUT(0), ANY_AXIS),
    RULE("slice", INPUT(0), NOT_AXIS_0),
    RULE("pad", INPUT(0), NOT_AXIS_0),
    RULE("tile", INPUT(0), NOT_AXIS_0),
    RULE("repeat", INPUT(0), NOT_AXIS_0),
    RULE("concatenate", ALIGNED, NOT_AXIS_0),
    {"sum", INPUT(0), NOT_AXES_0, SCOPE_SUM},
    {"mean", INPUT(0), NOT_AXES_0, SCOPE_MEAN},
    {"sum_above", INPUT(0) | INPUT(1), NOT_AXES_0, SCOPE_SUM},
    RULE("prod", INPUT(0), NOT_AXES_0),
    RULE("max", INPUT(0), NOT_AXES_0),
    RULE("min", INPUT(0), NOT_AXES_0),
    RULE("argmax", INPUT(0), NOT_AXIS_0),
    RULE("argmin", INPUT(0), NOT_AXIS_0),
    RULE("cumsum", INPUT(0), NOT_AXIS_0),
    RULE("softmax", INPUT(0), NOT_AXIS_0),
    RULE("log_softmax", INPUT(0), NOT_AXIS_0),
    RULE("top_k", INPUT(0), NOT_AXIS_0),
    RULE("in_top_k", INPUT(0) | INPUT(1), NOT_AXIS_0),
    RULE("embedding", INPUT(1), ANY_AXIS),
    RULE("take", INPUT(0), NOT_AXIS_0),
    RULE("take_along_axis", ALIGNED, NOT_AXIS_0),
    RULE("one_hot", INPUT(0), ANY_AXIS),
    RULE("dense", INPUT(0), NOT_AXIS_0),
    RULE("matmul", ALIGNED, ANY_AXIS),
    RULE("conv1d", INPUT(0), ANY_AXIS),
    RULE("max_pool1d", INPUT(0), ANY_AXIS),
    RULE("average_pool1d", INPUT(0), ANY_AXIS),
    RULE("mse", INPUT(0) | INPUT(1), NOT_AXIS_0),
    RULE("sigmoid_crossentropy", INPUT(0) | INPUT(1), NOT_AXIS_0),
    RULE("softmax_crossentropy", INPUT(0) | INPUT(1), NOT_AXIS_0),
    RULE("sparse_softmax_crossentropy", INPUT(0) | INPUT(1), NOT_AXIS_0),
    RULE("lstm", INPUT(0) | INPUT(4) | INPUT(5) | INPUT(6), ANY_AXIS),
    RULE("gru", INPUT(0) | INPUT(4) | INPUT(5), ANY_AXIS),
    RULE("simple_rnn", INPUT(0) | INPUT(4) | INPUT(5), ANY_AXIS),
};

static bool is_in_family(const struct operation *operation, const struct operation *family)
{
    while (family->name && family != operation)
        family++;
    return family->name != NULL;
}

static bool is_named(const struct node *node, const char *operation)
{
    return node->operation && strcmp(node->operation->name, operation) == 0;
}

bool rows_is_elementwise(const struct node *node)
{
    return is_in_family(node->operation, unary_operations) ||
           is_in_family(node->operation, binary_operations) || is_named(node, "cast");
}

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

static bool names_first_axis(int64_t axis, struct shape shape)
{
    return axis == 0 || axis == -shape.rank;
}

static const struct row_rule *find_rule(const struct batch_analysis *analysis,
                                        const struct node *node)
{
    static const struct row_rule elementwise = RULE("", ALIGNED, ANY_AXIS);
    static const struct row_rule of_ids = RULE("", INPUT(1), ANY_AXIS);
    static const struct row_rule of_left = RULE("", INPUT(0), ANY_AXIS);
    if (rows_is_elementwise(node))
        return &elementwise;
    if (is_named(node, "take") && names_first_axis((int64_t)node_number(node, "axis", -1),
                                                   whole_input(analysis, node, 0)->shape))
        return &of_ids;
    /* The first axis of a lone matrix on the right is summed over, or becomes the columns. */
    if (is_named(node, "matmul") && result_shape(analysis, node, 0).rank == 2)
        return &of_left;
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (is_named(node, rules[i].operation))
            return &rules[i];
    return NULL;
}

static bool works_along_rows(const struct batch_analysis *analysis, const struct node *node,
                             enum row_trait trait)
{
    struct shape shape = whole_input(analysis, node, 0)->shape;
    if (trait == NOT_AXIS_0)
        return names_first_axis((int64_t)node_number(node, "axis", -1), shape);
    const struct attribute *axes = node_attribute(node, "axes");
    bool found = !axes;
    for (int i = 0; axes && i < axes->count; i++)
        found |= names_first_axis(axes->integers[i], shape);
    return trait == NOT_AXES_0 && found;
}

static bool may_carry_rows(const struct batch_analysis *analysis, const struct node *node,
                           const struct row_rule *rule, uint32_t input)
{
    const struct value *value = whole_input(analysis, node, input);
    if (!value || value->shape.rank == 0)
        return false;
    return rule->inputs == ALIGNED ? value->shape.rank == result_shape(analysis, node, 0).rank
                                   : input < 32 && (rule->inputs & INPUT(input));
}

/* 0 if none of the inputs that may carry rows does. */
int32_t batch_first_axis(const struct batch_analysis *analysis, const struct node *node)
{
    const struct row_rule *rule = find_rule(analysis, node);
    for (uint32_t i = 0; i < node->input_count; i++)
        if (scope_of_input(analysis, node, i) != SCOPE_SHARED &&
            may_carry_rows(analysis, node, rule, i))
            return whole_input(analysis, node, i)->shape.dims[0];
    return 0;
}

bool batch_cuts_input(const struct batch_analysis *analysis, const struct node *node,
                      uint32_t input, int32_t first_axis)
{
    const struct row_rule *rule = find_rule(analysis, node);
    const struct value *value = whole_input(analysis, node, input);
    if (rule->trait == TAKES_SHAPE && input == 1 && value)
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
    /* A recurrent layer's gradient uses up its saved activations, so parts cannot share them. */
    if (widest == SCOPE_SHARED && is_in_family(node->operation, recurrent_operations))
        return SCOPE_WHOLE;
    if (widest == SCOPE_SHARED || result->is_length)
        return SCOPE_SHARED;
    const struct row_rule *rule = find_rule(analysis, node);
    if (widest > SCOPE_ROW || !rule || is_source(analysis, node))
        return SCOPE_WHOLE;
    enum scope scope = works_along_rows(analysis, node, rule->trait) ? rule->over_rows : SCOPE_ROW;
    return scope != SCOPE_WHOLE && shrinks_with_microbatch(builder, analysis, node, scope)
               ? scope
               : SCOPE_WHOLE;
}

void batch_classify(struct builder *builder, struct batch_analysis *analysis)
{
    const struct graph *graph = analysis->graph;
    for (const struct node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (analysis->gradient && is_named(node, "gradient"))
            (void)BUILD_FAIL(builder, NULL, "the graph takes more than one gradient");
        analysis->gradient = is_named(node, "gradient") ? node : analysis->gradient;
    }
    analysis->scopes = build_allocate(builder, graph->node_count, sizeof *analysis->scopes);
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++)
        analysis->scopes[graph->order[i]] =
            classify(builder, analysis, &graph->nodes[graph->order[i]]);
}
