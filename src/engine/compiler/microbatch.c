#include "engine/compiler/microbatch.h"

#include "base/util.h"
#include "engine/compiler/microbatch_rows.h"
#include "engine/graph/ops/gradient.h"
#include "engine/graph/ops/lowering.h"
#include "engine/graph/ops/primitives.h"

/* A result of a node that runs in micro-batches, which something reads for the whole batch. */
struct boundary {
    struct reference of;
    struct value *gradient; /* of the loss with respect to it; NULL if that does not depend on it */
    struct boundary *next;
};

struct microbatcher {
    struct builder *builder;
    struct batch_analysis analysis;
    struct value ***values, ***in_microbatch; /* by node and result */
    struct boundary *boundaries;
    uint32_t boundary_count;
    /* For each source, the sum so far. NULL until the boundaries have their gradients. */
    struct value **gradients;
};

static struct split_graph split_of(const struct microbatcher *microbatcher)
{
    return (struct split_graph){&microbatcher->analysis, microbatcher->values,
                                microbatcher->in_microbatch};
}

static struct value *frozen_copy(struct builder *builder, struct value *x)
{
    struct value *out = build_value(builder, x->shape);
    build_assign(builder, out, x);
    return out;
}

static void add_into(struct builder *builder, struct value *sum, struct value *term)
{
    build_assign(builder, sum, build_binary(builder, BINARY_add, sum, term));
}

static void collect(struct microbatcher *microbatcher, uint32_t index, struct segment segment)
{
    struct builder *builder = microbatcher->builder;
    for (uint32_t i = 0; i < microbatcher->analysis.graph->nodes[index].result_count; i++) {
        struct value *whole = microbatcher->values[index][i],
                     *microbatch = microbatcher->in_microbatch[index][i];
        if (!whole || builder->failed ||
            result_scope(&microbatcher->analysis, (struct reference){index, i}) == SCOPE_SHARED)
            continue;
        if (microbatcher->analysis.scopes[index] != SCOPE_ROW)
            add_into(builder, whole, microbatch);
        else if (shape_equal(microbatch->shape,
                             microbatch_shape(&microbatcher->analysis, whole->shape, segment.rows)))
            paste_rows(builder, whole, microbatch, segment);
        else
            (void)BUILD_FAIL(builder, NULL, "node \"%s\" does not go row by row",
                             builder->node->name);
    }
}

static struct value **gradient_sources(struct microbatcher *microbatcher, uint32_t spare)
{
    const struct node *gradient = microbatcher->analysis.gradient;
    struct value **sources = new_values(microbatcher->builder, gradient->result_count + spare);
    for (uint32_t i = 0; sources && i < gradient->result_count; i++)
        sources[i] = *value_at(microbatcher->values, gradient->inputs[1 + i]);
    return sources;
}

/* By the chain rule, a micro-batch's share of the gradient is that of the sum of its boundary
 * values times their gradients. The sum itself is never read, so it is never computed. */
static void add_microbatch_gradients(struct microbatcher *microbatcher, struct segment segment)
{
    struct builder *builder = microbatcher->builder;
    uint32_t count = microbatcher->analysis.gradient->result_count;
    builder->node = microbatcher->analysis.gradient;
    struct value *sum = build_constant(builder, SCALAR_SHAPE, 0);
    for (struct boundary *boundary = microbatcher->boundaries; boundary;
         boundary = boundary->next) {
        if (!boundary->gradient)
            continue;
        struct value *gradient =
            microbatcher->analysis.scopes[boundary->of.node] == SCOPE_ROW
                ? cut_rows(builder, &microbatcher->analysis, boundary->gradient, segment, false)
                : frozen_copy(builder, boundary->gradient);
        struct value *terms =
            build_binary(builder, BINARY_multiply,
                         *value_at(microbatcher->in_microbatch, boundary->of), gradient);
        sum = build_binary(builder, BINARY_add, sum, build_sum_to(builder, terms, SCALAR_SHAPE));
    }
    struct value **sources = gradient_sources(microbatcher, count);
    if (builder->failed)
        return;
    build_gradients(builder, sum, sources, count, sources + count);
    for (uint32_t i = 0; i < count; i++)
        if (sources[i]->gradient)
            add_into(builder, microbatcher->gradients[i], sources[count + i]);
}

static void lower_segment(struct microbatcher *microbatcher, struct segment segment)
{
    struct builder *builder = microbatcher->builder;
    const struct graph *graph = microbatcher->analysis.graph;
    struct instruction *before = builder->last;
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++) {
        if (!runs_in_microbatches(microbatcher->analysis.scopes[graph->order[i]]))
            continue;
        lower_for_microbatch(builder, split_of(microbatcher), graph->order[i], segment);
        collect(microbatcher, graph->order[i], segment);
    }
    if (microbatcher->analysis.gradient && microbatcher->gradients && !builder->failed)
        add_microbatch_gradients(microbatcher, segment);
    struct loop *loop = segment.first_row == 0 ? build_allocate(builder, 1, sizeof *loop) : NULL;
    if (!loop)
        return;
    loop->iterations = segment.iterations;
    for (struct instruction *each = builder->last; each != before; each = each->previous)
        if (!is_within(each->loop, loop))
            *(each->loop ? &loop_within(NULL, each->loop)->outer : &each->loop) = loop;
}

/* What is collected starts as zeros, so that it has its place before the loop begins. */
static void lower_pass(struct microbatcher *microbatcher)
{
    const struct batch_analysis *analysis = &microbatcher->analysis;
    for (struct boundary *boundary = microbatcher->boundaries; boundary;
         boundary = boundary->next) {
        struct value *zeros = build_constant(microbatcher->builder,
                                             (*value_at(analysis->whole, boundary->of))->shape, 0);
        zeros->is_length = false; /* a sum of int32 is not known until the loop has run */
        *value_at(microbatcher->values, boundary->of) = zeros;
    }
    int32_t iterations = analysis->batch / analysis->microbatch_rows,
            left_over = analysis->batch % analysis->microbatch_rows;
    lower_segment(microbatcher, (struct segment){0, analysis->microbatch_rows, iterations});
    if (left_over > 0)
        lower_segment(microbatcher, (struct segment){analysis->batch - left_over, left_over, 1});
}

/* The gradients start as what does not pass through the micro-batches, such as a regularizer's. */
static void differentiate_boundaries(struct microbatcher *microbatcher)
{
    struct builder *builder = microbatcher->builder;
    const struct batch_analysis *analysis = &microbatcher->analysis;
    for (const uint32_t *index = analysis->graph->order;
         &analysis->graph->nodes[*index] != analysis->gradient && !builder->failed; index++)
        if (analysis->scopes[*index] == SCOPE_WHOLE &&
            analysis->graph->nodes[*index].result_count > 0)
            lower_for_all_rows(builder, split_of(microbatcher), *index);
    builder->node = analysis->gradient;
    uint32_t own = analysis->gradient->result_count, count = own;
    struct value **sources = gradient_sources(microbatcher, microbatcher->boundary_count);
    microbatcher->gradients = new_values(builder, own + microbatcher->boundary_count);
    if (builder->failed)
        return;
    for (struct boundary *boundary = microbatcher->boundaries; boundary; boundary = boundary->next)
        if ((*value_at(analysis->whole, boundary->of))->gradient)
            sources[count++] = *value_at(microbatcher->values, boundary->of);
    build_gradients(builder, *value_at(microbatcher->values, analysis->gradient->inputs[0]),
                    sources, count, microbatcher->gradients);
    for (struct boundary *boundary = microbatcher->boundaries; boundary; boundary = boundary->next)
        boundary->gradient = (*value_at(microbatcher->values, boundary->of))->gradient;
    for (uint32_t i = 0; i < own; i++)
        microbatcher->gradients[i] = frozen_copy(builder, microbatcher->gradients[i]);
}

/* All that came before stays in its order, as the forward pass: a held step has its gradients. */
static void lower_the_rest(struct microbatcher *microbatcher)
{
    struct builder *builder = microbatcher->builder;
    const struct batch_analysis *analysis = &microbatcher->analysis;
    for (struct instruction *each = builder->first; each; each = each->next)
        for (int i = 0; i < each->output_count; i++)
            if (each->operands[i])
                each->operands[i]->after_gradient = false;
    for (uint32_t i = 0; i < analysis->graph->node_count && !builder->failed; i++) {
        uint32_t index = analysis->graph->order[i];
        if (analysis->scopes[index] == SCOPE_WHOLE)
            lower_for_all_rows(builder, split_of(microbatcher), index);
        /* Of the gradient node itself, only its check of the loss is kept. */
        const struct node *node = &analysis->graph->nodes[index];
        for (uint32_t k = 0; node == analysis->gradient && k < node->result_count; k++) {
            microbatcher->values[index][k] = build_alias(builder, microbatcher->gradients[k]);
            microbatcher->values[index][k]->after_gradient = true;
        }
    }
}

static void note_reader(struct microbatcher *microbatcher, struct reference read)
{
    if (!runs_in_microbatches(result_scope(&microbatcher->analysis, read)) ||
        *value_at(microbatcher->values, read))
        return;
    struct boundary *boundary = build_allocate(microbatcher->builder, 1, sizeof *boundary);
    if (!boundary)
        return;
    *boundary = (struct boundary){read, .next = microbatcher->boundaries};
    microbatcher->boundaries = boundary;
    microbatcher->boundary_count++;
    *value_at(microbatcher->values, read) = *value_at(microbatcher->analysis.whole, read);
}

/* Also names the first node that needs all the rows of something at once. */
static void find_boundaries(struct microbatcher *microbatcher, struct program *program)
{
    const struct batch_analysis *analysis = &microbatcher->analysis;
    const struct graph *graph = analysis->graph;
    for (uint32_t i = 0; i < graph->output_count; i++)
        note_reader(microbatcher, graph->outputs[i]);
    for (uint32_t i = 0; i < graph->node_count; i++) {
        uint32_t index = graph->order[i];
        const struct node *node = &graph->nodes[index];
        for (uint32_t k = 0; analysis->scopes[index] == SCOPE_WHOLE && k < node->input_count; k++) {
            struct reference read = node->inputs[k];
            note_reader(microbatcher, read);
            enum scope from = result_scope(analysis, read);
            if ((from == SCOPE_ROW || from == SCOPE_INPUT) && node->result_count > 0 &&
                !program->mixes_rows[0])
                text_copy(program->mixes_rows, sizeof program->mixes_rows, node->name);
        }
    }
}

struct value ***lower_microbatched(struct builder *builder, struct program *program,
                                   const struct graph *graph, struct value ***whole)
{
    int32_t batch = program->inputs[0].value->shape.dims[0];
    struct microbatcher microbatcher = {
        builder,
        .analysis = {graph, whole, batch,
                     .microbatch_rows = (batch - 1) / (int32_t)program->microbatches + 1},
        .values = new_value_table(builder, graph),
        .in_microbatch = new_value_table(builder, graph)};
    batch_classify(builder, &microbatcher.analysis);
    if (builder->failed)
        return NULL;
    find_boundaries(&microbatcher, program);
    builder->first = builder->last = builder->first_update = builder->last_update = NULL;
    builder->variables_used = NULL;
    for (uint32_t i = 0; i < graph->node_count && !builder->failed; i++) {
        if (microbatcher.analysis.scopes[graph->order[i]] <= SCOPE_INPUT)
            lower_for_all_rows(builder, split_of(&microbatcher), graph->order[i]);
        else if (microbatcher.analysis.bodies[graph->order[i]])
            lower_shared_results(builder, split_of(&microbatcher), graph->order[i]);
    }
    if (microbatcher.analysis.gradient) {
        lower_pass(&microbatcher);
        differentiate_boundaries(&microbatcher);
    }
    lower_pass(&microbatcher);
    lower_the_rest(&microbatcher);
    return builder->failed ? NULL : microbatcher.values;
}
