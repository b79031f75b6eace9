/* A loop over sequences, with states and stacked outputs, whose body is built by a function.
 *
 * The gradient of n iterations needs the activations of them all. With checkpoints, they run as
 * about sqrt(n) chunks of sqrt(n), and only the states between chunks are kept: the gradient runs
 * each chunk forward again. The iterations that are left over follow in a loop of their own. */
#ifndef RECURD_ENGINE_GRAPH_OPS_LOOPS_SCAN_H
#define RECURD_ENGINE_GRAPH_OPS_LOOPS_SCAN_H

#include "engine/ir/builder.h"

/* Builds one iteration, and may be called twice. It may also read what precedes the loop. */
typedef void step_builder(struct builder *builder, const void *body, struct value **inputs,
                          struct value **results);

/* Its inputs are the states, the sequences and the rest, and its results the states and the stacks.
 * Sequences and stacks run along their first axis. */
struct scan {
    step_builder *build_step;
    const void *body;
    uint32_t inputs, results, states, sequences;
    bool reverse;
};

void build_scan_loop(struct builder *builder, const struct scan *scan, struct value *const *inputs,
                     int32_t iterations, struct value **results);

/* The attributes of a `scan` node that has been lowered once, and so checked. */
struct scan_layout {
    uint32_t states, sequences;
    int axis;
};

struct scan_layout scan_layout(const struct node *scan);
/* Lowers `builder->node`, a scan, with `build_step` in place of its body. */
void lower_scan_with(struct builder *builder, struct value **inputs, struct value **results,
                     step_builder *build_step, const void *context);

/* Axis `from` of x becomes axis `to`, and the others keep their order. */
struct value *build_moved_axis(struct builder *builder, struct value *x, int from, int to);

#endif
