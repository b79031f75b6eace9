#include "engine/graph/ops/loops/scan.h"

#include "engine/graph/ops/family.h"
#include "engine/graph/ops/loops/loops.h"
#include "engine/graph/ops/lowering.h"

#include <math.h>
#include <string.h>

#define MIN_CHECKPOINTED_ITERATIONS 9

/* A loop with ports for the scan's inputs. Sets `inner` to what one iteration sees, which is
 * `chunk` elements of each sequence, or with 0 a single one. */
static struct instruction **begin_scan(struct builder *builder, const struct scan *scan,
                                       struct value *const *inputs, int32_t iterations,
                                       int32_t chunk, struct value **inner)
{
    struct instruction **states =
        (struct instruction **)build_allocate(builder, scan->states, sizeof *states);
    if (!loop_begin(builder, iterations, scan->reverse))
        return NULL;
    for (uint32_t i = 0; i < scan->inputs; i++) {
        struct shape shape = inputs[i]->shape;
        if (i < scan->states) {
            states[i] = loop_state(builder, inputs[i]);
            inner[i] = states[i]->operands[STATE_NOW];
        } else if (i < scan->states + scan->sequences) {
            inner[i] = loop_element(builder, inputs[i],
                                    chunk ? with_length(builder, shape, 0, chunk)
                                          : without_axis(shape, 0));
        } else {
            inner[i] = build_alias(builder, inputs[i]);
        }
    }
    return states;
}

/* Turns what one iteration gives, in `results`, into what the loop does. */
static void end_scan(struct builder *builder, const struct scan *scan,
                     struct instruction *const *states, bool is_chunked, struct value **results)
{
    int32_t iterations = builder->loop->iterations;
    for (uint32_t i = 0; i < scan->results && !builder->failed; i++) {
        if (i < scan->states) {
            loop_carry(builder, states[i], results[i]);
            results[i] = states[i]->operands[STATE_FINAL];
            continue;
        }
        struct shape shape = results[i]->shape;
        results[i] = loop_stack(builder, results[i]);
        results[i]->shape =
            is_chunked ? with_length(builder, shape, 0, (int64_t)iterations * shape.dims[0])
                       : with_new_axis(builder, shape, 0, iterations);
    }
    loop_end(builder);
}

static void build_plain(struct builder *builder, const struct scan *scan,
                        struct value *const *inputs, int32_t iterations, struct value **results)
{
    struct value **inner = new_values(builder, scan->inputs);
    struct instruction **states = begin_scan(builder, scan, inputs, iterations, 0, inner);
    if (!states)
        return;
    scan->build_step(builder, scan->body, inner, results);
    end_scan(builder, scan, states, false, results);
}

/* The inputs, with `count` elements of each sequence from `start`. */
static struct value **cut_sequences(struct builder *builder, const struct scan *scan,
                                    struct value *const *inputs, int32_t start, int32_t count)
{
    struct value **cut = new_values(builder, scan->inputs);
    for (uint32_t i = 0; cut && i < scan->inputs; i++) {
        bool is_sequence = i >= scan->states && i < scan->states + scan->sequences;
        cut[i] = is_sequence ? build_slice(builder, inputs[i], 0, start, count, 1) : inputs[i];
    }
    return cut;
}

static void build_checkpointed(struct builder *builder, const struct scan *scan,
                               struct value *const *inputs, int32_t iterations,
                               struct value **results)
{
    int32_t chunk = (int32_t)sqrt(iterations), left_over = iterations % chunk,
            chunked = iterations - left_over;
    struct value **inner = new_values(builder, scan->inputs);
    struct value **most =
        cut_sequences(builder, scan, inputs, scan->reverse ? left_over : 0, chunked);
    struct instruction **states = begin_scan(builder, scan, most, chunked / chunk, chunk, inner);
    if (!states)
        return;
    builder->loop->is_checkpointed = true;
    build_plain(builder, scan, inner, chunk, results);
    end_scan(builder, scan, states, true, results);
    if (left_over == 0)
        return;
    struct value **rest =
        cut_sequences(builder, scan, inputs, scan->reverse ? 0 : chunked, left_over);
    struct value **last = new_values(builder, scan->results);
    if (builder->failed)
        return;
    memcpy((void *)rest, (const void *)results, scan->states * sizeof *rest);
    build_plain(builder, scan, rest, left_over, last);
    for (uint32_t i = 0; i < scan->results && !builder->failed; i++) {
        struct value *parts[] = {results[i], last[i], results[i]};
        results[i] =
            i < scan->states ? last[i] : build_concatenate(builder, parts + scan->reverse, 2, 0);
    }
}

struct value *build_moved_axis(struct builder *builder, struct value *x, int from, int to)
{
    int axes[MAX_RANK] = {0};
    if (checked_axis(builder, x->shape, GREATER(from, to)) != GREATER(from, to))
        return x;
    for (int i = 0, other = 0; i < x->shape.rank; i++) {
        other += other == from;
        axes[i] = i == to ? from : other++;
    }
    return build_transpose(builder, x, axes);
}

void build_scan_loop(struct builder *builder, const struct scan *scan, struct value *const *inputs,
                     int32_t iterations, struct value **results)
{
    if (builder->failed)
        return;
    /* One with too many iterations must be refused, although its chunks would not be. */
    if (builder->checkpoints && !builder->loop && iterations >= MIN_CHECKPOINTED_ITERATIONS &&
        iterations <= MAX_LOOP_ITERATIONS)
        build_checkpointed(builder, scan, inputs, iterations, results);
    else
        build_plain(builder, scan, inputs, iterations, results);
}

static void lower_subgraph(struct builder *builder, const void *body, struct value **inputs,
                           struct value **results)
{
    const struct graph *graph = body;
    struct value ***table = lower_nodes(builder, graph, inputs);
    for (uint32_t i = 0; i < graph->output_count && !builder->failed; i++)
        results[i] = table[graph->outputs[i].node][graph->outputs[i].result];
}

static bool check_counts(struct builder *builder, const struct graph *body, int64_t iterations)
{
    if (body->input_count != builder->node->input_count - 1)
        (void)BUILD_FAIL(builder, "After the count, give one for each of the body's.",
                         "It has %u inputs, and its body has %u", builder->node->input_count,
                         body->input_count);
    if (iterations < 1)
        (void)BUILD_FAIL(builder, "A tensor cannot be empty: leave the loop out.",
                         "Its count is %d", (int)iterations);
    return !builder->failed;
}

struct scan_layout scan_layout(const struct node *scan)
{
    return (struct scan_layout){(uint32_t)node_number(scan, "states", 0),
                                (uint32_t)node_number(scan, "sequences", 0),
                                (int)node_number(scan, "axis", 0)};
}

void lower_scan_with(struct builder *builder, struct value **inputs, struct value **results,
                     step_builder *build_step, const void *context)
{
    const struct graph *body = builder->node->body;
    struct scan scan = {build_step, context, body->input_count, body->output_count,
                        .reverse = switch_attribute(builder, "reverse")};
    scan.states = (uint32_t)whole_attribute(builder, "states", 0, 0,
                                            LESSER(body->input_count, body->output_count));
    scan.sequences =
        (uint32_t)whole_attribute(builder, "sequences", 0, 0, body->input_count - scan.states);
    int axis = (int)whole_attribute(builder, "axis", 0, 0, MAX_RANK - 1);
    int64_t count = 1;
    given_length(builder, inputs[0], "count", &count);
    if (!check_counts(builder, body, count) || body->output_count == 0)
        return;
    struct value **given = new_values(builder, body->input_count);
    for (uint32_t i = 0; i < body->input_count && !builder->failed; i++) {
        given[i] = inputs[1 + i];
        if (i < scan.states || i >= scan.states + scan.sequences)
            continue;
        given[i] = build_moved_axis(builder, given[i], axis, 0);
        if (given[i]->shape.dims[0] != count)
            (void)BUILD_FAIL(builder, "Give every sequence the same length.",
                             "The loop has %d steps, but a sequence has shape %s", (int)count,
                             shape_text(inputs[1 + i]->shape).text);
    }
    build_scan_loop(builder, &scan, given, (int32_t)count, results);
    for (uint32_t i = scan.states; i < body->output_count && !builder->failed; i++)
        results[i] = build_moved_axis(builder, results[i], 0, axis);
}

static void lower_scan(struct builder *builder, struct value **inputs, struct value **results)
{
    lower_scan_with(builder, inputs, results, lower_subgraph, builder->node->body);
}

const struct operation scan_operations[] = {
    {"scan", 1, MAX_NODE_INPUTS, 1, lower_scan,
     .attributes = {{"body", ATTRIBUTE_SUBGRAPH, true},
                    OPTIONAL_NUMBER("states"),
                    OPTIONAL_NUMBER("sequences"),
                    OPTIONAL_NUMBER("axis"),
                    OPTIONAL_NUMBER("reverse")},
     .batch = {BATCH_AS_BODY}},
    {0},
};
