#include "engine/compiler/microbatch_rows.h"

#include "engine/graph/ops/gradient.h"
#include "engine/graph/ops/loops/scan.h"
#include "engine/graph/ops/lowering.h"
#include "engine/graph/ops/primitives.h"

struct value ***new_value_table(struct builder *builder, const struct graph *graph)
{
    struct value ***table =
        (struct value ***)build_allocate(builder, graph->node_count, sizeof *table);
    for (uint32_t i = 0; table && i < graph->node_count; i++)
        table[i] = new_values(builder, graph->nodes[i].result_count);
    return table;
}

struct instruction *build_assign(struct builder *builder, struct value *to, struct value *from)
{
    struct instruction *assign = build(builder, INSTRUCTION_ASSIGN, 1, OPERANDS(to, NULL, from));
    assign->count = LESSER(shape_elements(to->shape), shape_elements(from->shape));
    assign->differentiate = differentiate_nothing;
    return assign;
}

/* Makes one operand of a copy move along a whole tensor, a micro-batch at each iteration. */
static void slide(struct instruction *assign, int operand, struct segment segment)
{
    size_t row_bytes = (size_t)assign->count / (size_t)segment.rows * ELEMENT_BYTES;
    assign->slide = (struct slide){.operand = operand,
                                   .first_byte = (size_t)segment.first_row * row_bytes,
                                   .step_bytes = (size_t)segment.rows * row_bytes};
}

void paste_rows(struct builder *builder, struct value *whole, struct value *rows,
                struct segment segment)
{
    slide(build_assign(builder, whole, rows), 0, segment);
}

static void differentiate_cut(struct builder *builder, struct instruction *cut)
{
    struct value *whole = cut->operands[2], *term = build_constant(builder, whole->shape, 0);
    struct instruction *paste = build_assign(builder, term, cut->operands[0]->gradient);
    paste->slide = cut->slide;
    paste->slide.operand = 0;
    add_gradient(builder, whole, term);
}

struct value *cut_rows(struct builder *builder, const struct batch_analysis *analysis,
                       struct value *whole, struct segment segment, bool passes_gradient)
{
    if (whole->is_length)
        return build_length(builder, whole->length / analysis->batch * segment.rows);
    struct shape shape = microbatch_shape(analysis, whole->shape, segment.rows);
    /* The gradient of a copy writes its result twice, which the passes over a scan do not allow.
     * So there it is the rows' numbers that are cut, and the rows are looked up. */
    if (builder->loop && passes_gradient) {
        struct value *numbers = cut_rows(
            builder, analysis, build_arange(builder, whole->shape.dims[0]), segment, false);
        struct shape column = shape;
        for (int axis = 1; axis < column.rank; axis++)
            column.dims[axis] = 1;
        numbers = build_broadcast(builder, build_reshape(builder, numbers, column), shape);
        return build_pick(builder, whole, numbers, 0);
    }
    struct value *rows = build_value(builder, shape);
    struct instruction *assign = build_assign(builder, rows, whole);
    slide(assign, 2, segment);
    assign->differentiate = passes_gradient ? differentiate_cut : differentiate_nothing;
    return rows;
}

/* What a node that runs in micro-batches is given for one of its inputs. */
static struct value *read_value(struct builder *builder, struct split_graph split,
                                struct reference from, bool is_cut, struct segment segment)
{
    if (from.node == NO_NODE)
        return NULL;
    if (result_scope(split.analysis, from) == SCOPE_ROW)
        return *value_at(split.in_microbatch, from);
    struct value *whole = *value_at(split.values, from);
    return is_cut ? cut_rows(builder, split.analysis, whole, segment, true) : whole;
}

struct split_body {
    const struct batch_analysis *analysis;
    struct segment segment;
};

/* One table serves for both kinds of value, since in a body no result has both. */
static void lower_split_body(struct builder *builder, const void *context, struct value **inputs,
                             struct value **results)
{
    const struct split_body *body = context;
    const struct batch_analysis *analysis = body->analysis;
    const struct graph *graph = analysis->graph;
    struct value ***table = new_value_table(builder, graph);
    struct split_graph split = {analysis, table, table};
    for (uint32_t i = 0; table && i < graph->node_count && !builder->failed; i++) {
        uint32_t index = graph->order[i];
        if (index < graph->input_count)
            table[index][0] = inputs[index];
        else if (analysis->scopes[index] == SCOPE_ROW)
            lower_for_microbatch(builder, split, index, body->segment);
        else
            lower_for_all_rows(builder, split, index);
    }
    builder->node = analysis->scan;
    for (uint32_t i = 0; table && i < graph->output_count && !builder->failed; i++)
        results[i] = read_value(builder, split, graph->outputs[i],
                                scan_result_has_rows(analysis, i), body->segment);
}

void lower_for_microbatch(struct builder *builder, struct split_graph split, uint32_t index,
                          struct segment segment)
{
    const struct batch_analysis *analysis = split.analysis, *body = analysis->bodies[index];
    const struct node *node = builder->node = &analysis->graph->nodes[index];
    struct value *inputs[MAX_NODE_INPUTS] = {0}, **results = split.in_microbatch[index];
    int32_t first_axis = batch_first_axis(analysis, node);
    for (uint32_t i = 0; i < node->input_count; i++)
        inputs[i] = read_value(builder, split, node->inputs[i],
                               batch_cuts_input(analysis, node, i, first_axis), segment);
    if (body) {
        lower_scan_with(builder, inputs, results, lower_split_body,
                        &(struct split_body){body, segment});
        return;
    }
    /* In a loop, random draws are lowered for the second iteration, and scaled as each iteration
     * runs. */
    builder->first_row =
        (segment.first_row ? segment.first_row : segment.rows) * (first_axis / analysis->batch);
    lower_node(builder, node, inputs, results);
    builder->first_row = 0;
    if (analysis->scopes[index] == SCOPE_MEAN && !builder->failed)
        results[0] = build_binary(
            builder, BINARY_multiply, results[0],
            build_constant(builder, SCALAR_SHAPE, (float)segment.rows / (float)analysis->batch));
}

void lower_for_all_rows(struct builder *builder, struct split_graph split, uint32_t index)
{
    const struct node *node = &split.analysis->graph->nodes[index];
    struct value *whole = node->result_count > 0 ? split.analysis->whole[index][0] : NULL;
    if (whole && !node->operation) {
        whole->checked_below = 0;
        split.values[index][0] = whole;
    } else if (whole && whole->is_length) {
        split.values[index][0] = build_length(builder, whole->length);
    } else {
        lower_from_table(builder, node, split.values, split.values[index]);
    }
}

/* The scan is lowered for the whole batch, with zeros for its rows. No result that is kept depends
 * on those, so all that has rows is dead code. */
void lower_shared_results(struct builder *builder, struct split_graph split, uint32_t index)
{
    const struct batch_analysis *analysis = split.analysis, *body = analysis->bodies[index];
    const struct node *node = &analysis->graph->nodes[index];
    bool any = false;
    for (uint32_t i = 0; i < node->result_count; i++)
        any |= !scan_result_has_rows(body, i);
    if (!any)
        return;
    struct value *inputs[MAX_NODE_INPUTS] = {0},
                 **results = new_values(builder, node->result_count);
    for (uint32_t i = 0; i < node->input_count; i++)
        inputs[i] =
            result_scope(analysis, node->inputs[i]) == SCOPE_ROW
                ? build_constant(builder, (*value_at(analysis->whole, node->inputs[i]))->shape, 0)
                : *value_at(split.values, node->inputs[i]);
    lower_node(builder, node, inputs, results);
    for (uint32_t i = 0; i < node->result_count && !builder->failed; i++)
        if (!scan_result_has_rows(body, i))
            split.values[index][i] = results[i];
}
