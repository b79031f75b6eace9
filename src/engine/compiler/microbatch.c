#include "engine/compiler/microbatch.h"

#include "base/util.h"
#include "engine/compiler/lowering.h"
#include "engine/compiler/microbatch_nodes.h"
#include "engine/graph/ops/operation.h"

/* A result of a node that runs in parts, which something reads for the whole batch. */
struct crossing {
    struct reference of;
    struct value *slope; /* of the loss with respect to it; NULL if that does not depend on it */
    struct crossing *next;
};

struct splitter {
    struct builder *builder;
    struct rows rows;
    struct value ***values, ***in_part; /* by node and result */
    struct crossing *crossings;
    uint32_t crossing_count, loop_count;
    struct value *
        *gradients; /* for each source, the sum so far; NULL before the slopes are known */
};

/* Parts of one size. */
struct stretch {
    int32_t first_row, rows, turns;
};

static struct value **at(struct value ***table, struct reference reference)
{
    return &table[reference.node][reference.result];
}

static struct value ***new_table(struct builder *builder, const struct graph *graph)
{
    struct value ***table =
        (struct value ***)build_allocate(builder, graph->node_count, sizeof *table);
    for (uint32_t i = 0; table && i < graph->node_count; i++)
        table[i] =
            (struct value **)build_allocate(builder, graph->nodes[i].result_count, sizeof **table);
    return table;
}

/* No gradient passes through it, and `to` may have been written before. */
static struct instruction *copy(struct builder *builder, struct value *to, struct value *from)
{
    struct instruction *assign = build(builder, INSTRUCTION_ASSIGN, 1, OPERANDS(to, NULL, from));
    assign->count = LESSER(shape_elements(to->shape), shape_elements(from->shape));
    assign->differentiate = differentiate_nothing;
    return assign;
}

static struct value *frozen_copy(struct builder *builder, struct value *x)
{
    struct value *out = build_value(builder, x->shape);
    copy(builder, out, x);
    return out;
}

static void add_into(struct builder *builder, struct value *sum, struct value *term)
{
    copy(builder, sum, build_binary(builder, BINARY_add, sum, term));
}

/* Makes one operand of a copy move along a whole tensor, a part at each turn. */
static void slide(struct instruction *assign, int operand, struct stretch stretch)
{
    size_t row_bytes = (size_t)assign->count / (size_t)stretch.rows * ELEMENT_BYTES;
    assign->repetition = (struct repetition){.sliding_operand = operand,
                                             .first_byte = (size_t)stretch.first_row * row_bytes,
                                             .step_bytes = (size_t)stretch.rows * row_bytes};
}

static void differentiate_cut(struct builder *builder, struct instruction *cut)
{
    struct value *whole = cut->operands[2], *term = build_constant(builder, whole->shape, 0);
    struct instruction *paste = copy(builder, term, cut->operands[0]->gradient);
    paste->repetition = cut->repetition;
    paste->repetition.sliding_operand = 0;
    add_gradient(builder, whole, term);
}

static struct value *cut(struct splitter *splitter, struct value *whole, struct stretch stretch,
                         bool passes_gradient)
{
    struct builder *builder = splitter->builder;
    if (whole->is_length)
        return build_length(builder, whole->length / splitter->rows.batch * stretch.rows);
    struct value *part =
        build_value(builder, rows_share(&splitter->rows, whole->shape, stretch.rows));
    struct instruction *assign = copy(builder, part, whole);
    slide(assign, 2, stretch);
    assign->differentiate = passes_gradient ? differentiate_cut : differentiate_nothing;
    return part;
}

static void lower_in_part(struct splitter *splitter, uint32_t index, struct stretch stretch)
{
    struct builder *builder = splitter->builder;
    const struct rows *rows = &splitter->rows;
    const struct node *node = builder->node = &rows->graph->nodes[index];
    struct value *inputs[MAX_NODE_INPUTS] = {0}, **results = splitter->in_part[index];
    int32_t first_axis = rows_first_axis(rows, node);
    for (uint32_t i = 0; i < node->input_count; i++) {
        struct reference from = node->inputs[i];
        if (from.node == NO_NODE)
            continue;
        if (rows->scopes[from.node] == SCOPE_ROW)
            inputs[i] = *at(splitter->in_part, from);
        else if (rows_cuts_input(rows, node, i, first_axis))
            inputs[i] = cut(splitter, *at(splitter->values, from), stretch, true);
        else
            inputs[i] = *at(splitter->values, from);
    }
    /* In a loop, random draws are lowered for the second turn, and scaled as each turn runs. */
    builder->first_row =
        (stretch.first_row ? stretch.first_row : stretch.rows) * (first_axis / rows->batch);
    lower_node(builder, node, inputs, results);
    builder->first_row = 0;
    if (rows->scopes[index] == SCOPE_MEAN && !builder->failed)
        results[0] = build_binary(
            builder, BINARY_multiply, results[0],
            build_constant(builder, SCALAR_SHAPE, (float)stretch.rows / (float)rows->batch));
}

static void collect(struct splitter *splitter, uint32_t index, struct stretch stretch)
{
    struct builder *builder = splitter->builder;
    for (uint32_t i = 0; i < splitter->rows.graph->nodes[index].result_count; i++) {
        struct value *whole = splitter->values[index][i], *part = splitter->in_part[index][i];
        if (!whole || builder->failed)
            continue;
        if (splitter->rows.scopes[index] != SCOPE_ROW)
            add_into(builder, whole, part);
        else if (shape_equal(part->shape, rows_share(&splitter->rows, whole->shape, stretch.rows)))
            slide(copy(builder, whole, part), 0, stretch);
        else
            (void)BUILD_FAIL(builder, NULL, "node \"%s\" does not go row by row",
                             builder->node->name);
    }
}

static struct value **gradient_sources(struct splitter *splitter, uint32_t spare)
{
    const struct node *gradient = splitter->rows.gradient;
    struct value **sources = (struct value **)build_allocate(
        splitter->builder, gradient->result_count + spare, sizeof *sources);
    for (uint32_t i = 0; sources && i < gradient->result_count; i++)
        sources[i] = *at(splitter->values, gradient->inputs[1 + i]);
    return sources;
}

/* By the chain rule, a part's share of the gradient is that of the sum of its crossings times their
 * slopes. The sum itself is never read, so it is never computed. */
static void add_gradients_of_part(struct splitter *splitter, struct stretch stretch)
{
    struct builder *builder = splitter->builder;
    uint32_t count = splitter->rows.gradient->result_count;
    builder->node = splitter->rows.gradient;
    struct value *sum = build_constant(builder, SCALAR_SHAPE, 0);
    for (struct crossing *crossing = splitter->crossings; crossing; crossing = crossing->next) {
        if (!crossing->slope)
            continue;
        struct value *slope = splitter->rows.scopes[crossing->of.node] == SCOPE_ROW
                                  ? cut(splitter, crossing->slope, stretch, false)
                                  : frozen_copy(builder, crossing->slope);
        struct value *terms =
            build_binary(builder, BINARY_multiply, *at(splitter->in_part, crossing->of), slope);
        sum = build_binary(builder, BINARY_add, sum, build_sum_to(builder, terms, SCALAR_SHAPE));
    }
    struct value **sources = gradient_sources(splitter, count);
    if (builder->failed)
        return;
    build_gradients(builder, sum, sources, count, sources + count);
    for (uint32_t i = 0; i < count; i++)
        if (sources[i]->gradient)
            add_into(builder, splitter->gradients[i], sources[count + i]);
}

static void lower_stretch(struct splitter *splitter, struct stretch stretch)
{
    struct builder *builder = splitter->builder;
    const struct graph *graph = splitter->rows.graph;
    struct instruction *before = builder->last;
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++) {
        if (!runs_in_parts(splitter->rows.scopes[graph->order[i]]))
            continue;
        lower_in_part(splitter, graph->order[i], stretch);
        collect(splitter, graph->order[i], stretch);
    }
    if (splitter->rows.gradient && splitter->gradients && !builder->failed)
        add_gradients_of_part(splitter, stretch);
    if (stretch.first_row > 0)
        return;
    splitter->loop_count++;
    for (struct instruction *each = builder->last; each != before; each = each->previous) {
        each->repetition.loop = splitter->loop_count;
        each->repetition.turns = (uint32_t)stretch.turns;
    }
}

/* What is collected starts as zeros, so that it has its place before the loop begins. */
static void lower_pass(struct splitter *splitter)
{
    const struct rows *rows = &splitter->rows;
    for (struct crossing *crossing = splitter->crossings; crossing; crossing = crossing->next) {
        struct value *zeros =
            build_constant(splitter->builder, (*at(rows->whole, crossing->of))->shape, 0);
        zeros->is_length = false; /* a sum of int32 is not known until the loop has run */
        *at(splitter->values, crossing->of) = zeros;
    }
    int32_t turns = rows->batch / rows->part_rows, left_over = rows->batch % rows->part_rows;
    lower_stretch(splitter, (struct stretch){0, rows->part_rows, turns});
    if (left_over > 0)
        lower_stretch(splitter, (struct stretch){rows->batch - left_over, left_over, 1});
}

static void lower_for_all_rows(struct splitter *splitter, uint32_t index)
{
    const struct node *node = &splitter->rows.graph->nodes[index];
    struct value *whole = node->result_count > 0 ? splitter->rows.whole[index][0] : NULL;
    if (whole && !node->operation) {
        whole->checked_below = 0;
        splitter->values[index][0] = whole;
    } else if (whole && whole->is_length) {
        splitter->values[index][0] = build_length(splitter->builder, whole->length);
    } else {
        lower_from_table(splitter->builder, node, splitter->values, splitter->values[index]);
    }
}

/* The gradients start as what does not pass through the parts, such as a regularizer's. */
static void find_slopes(struct splitter *splitter)
{
    struct builder *builder = splitter->builder;
    const struct rows *rows = &splitter->rows;
    for (const uint32_t *index = rows->graph->order;
         &rows->graph->nodes[*index] != rows->gradient && !builder->failed; index++)
        if (rows->scopes[*index] == SCOPE_WHOLE && rows->graph->nodes[*index].result_count > 0)
            lower_for_all_rows(splitter, *index);
    builder->node = rows->gradient;
    uint32_t own = rows->gradient->result_count, count = own;
    struct value **sources = gradient_sources(splitter, splitter->crossing_count);
    splitter->gradients = (struct value **)build_allocate(builder, own + splitter->crossing_count,
                                                          sizeof *splitter->gradients);
    if (builder->failed)
        return;
    for (struct crossing *crossing = splitter->crossings; crossing; crossing = crossing->next)
        if ((*at(rows->whole, crossing->of))->gradient)
            sources[count++] = *at(splitter->values, crossing->of);
    build_gradients(builder, *at(splitter->values, rows->gradient->inputs[0]), sources, count,
                    splitter->gradients);
    for (struct crossing *crossing = splitter->crossings; crossing; crossing = crossing->next)
        crossing->slope = (*at(splitter->values, crossing->of))->gradient;
    for (uint32_t i = 0; i < own; i++)
        splitter->gradients[i] = frozen_copy(builder, splitter->gradients[i]);
}

/* All that came before stays in its order, as the forward pass: a held step has its gradients. */
static void lower_the_rest(struct splitter *splitter)
{
    struct builder *builder = splitter->builder;
    const struct rows *rows = &splitter->rows;
    for (struct instruction *each = builder->first; each; each = each->next)
        for (int i = 0; i < each->output_count; i++)
            if (each->operands[i])
                each->operands[i]->after_gradient = false;
    for (uint32_t i = 0; i < rows->graph->node_count && !builder->failed; i++) {
        uint32_t index = rows->graph->order[i];
        if (rows->scopes[index] == SCOPE_WHOLE)
            lower_for_all_rows(splitter, index);
        /* Of the gradient node itself, only its check of the loss is kept. */
        const struct node *node = &rows->graph->nodes[index];
        for (uint32_t k = 0; node == rows->gradient && k < node->result_count; k++) {
            splitter->values[index][k] = build_alias(builder, splitter->gradients[k]);
            splitter->values[index][k]->after_gradient = true;
        }
    }
}

static void note_reader(struct splitter *splitter, struct reference read)
{
    if (read.node == NO_NODE || !runs_in_parts(splitter->rows.scopes[read.node]) ||
        *at(splitter->values, read))
        return;
    struct crossing *crossing = build_allocate(splitter->builder, 1, sizeof *crossing);
    if (!crossing)
        return;
    *crossing = (struct crossing){read, .next = splitter->crossings};
    splitter->crossings = crossing;
    splitter->crossing_count++;
    *at(splitter->values, read) = *at(splitter->rows.whole, read);
}

/* Also names the first node that needs all the rows of something at once. */
static void find_crossings(struct splitter *splitter, struct program *program)
{
    const struct rows *rows = &splitter->rows;
    const struct graph *graph = rows->graph;
    for (uint32_t i = 0; i < graph->output_count; i++)
        note_reader(splitter, graph->outputs[i]);
    for (uint32_t i = 0; i < graph->node_count; i++) {
        uint32_t index = graph->order[i];
        const struct node *node = &graph->nodes[index];
        for (uint32_t k = 0; rows->scopes[index] == SCOPE_WHOLE && k < node->input_count; k++) {
            struct reference read = node->inputs[k];
            note_reader(splitter, read);
            enum scope from = read.node == NO_NODE ? SCOPE_SHARED : rows->scopes[read.node];
            if ((from == SCOPE_ROW || from == SCOPE_INPUT) && node->result_count > 0 &&
                !program->mixes_rows[0])
                text_copy(program->mixes_rows, sizeof program->mixes_rows, node->name);
        }
    }
}

struct value ***split_graph(struct builder *builder, struct program *program,
                            const struct graph *graph, struct value ***whole)
{
    int32_t batch = program->inputs[0].value->shape.dims[0];
    struct splitter splitter = {
        builder,
        .rows = {graph, whole, batch, .part_rows = (batch - 1) / (int32_t)program->parts + 1},
        .values = new_table(builder, graph), .in_part = new_table(builder, graph)};
    rows_classify(builder, &splitter.rows);
    if (builder->failed)
        return NULL;
    find_crossings(&splitter, program);
    builder->first = builder->last = builder->first_update = builder->last_update = NULL;
    builder->variables_used = NULL;
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++)
        if (splitter.rows.scopes[graph->order[i]] <= SCOPE_INPUT)
            lower_for_all_rows(&splitter, graph->order[i]);
    if (splitter.rows.gradient) {
        lower_pass(&splitter);
        find_slopes(&splitter);
    }
    lower_pass(&splitter);
    lower_the_rest(&splitter);
    return builder->failed ? NULL : splitter.values;
}
