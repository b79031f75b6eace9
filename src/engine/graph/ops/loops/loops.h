/* Emits a loop: see ir/loop.h. What is built between loop_begin and loop_end is its body.
 *
 *   loop_begin(builder, steps, false);
 *   struct instruction *h = loop_state(builder, first);
 *   struct value *next = build_binary(builder, BINARY_add, h->operands[STATE_NOW],
 *                                     loop_element(builder, xs, shape));
 *   loop_carry(builder, h, next);
 *   struct value *ys = loop_stack(builder, next);
 *   loop_end(builder);
 *
 * A state's STATE_FINAL, a stack and a total may be read only after loop_end. */
#ifndef RECURD_ENGINE_GRAPH_OPS_LOOPS_LOOPS_H
#define RECURD_ENGINE_GRAPH_OPS_LOOPS_LOOPS_H

#include "engine/ir/builder.h"

/* False if the build has failed, and then there is no loop to end. */
bool loop_begin(struct builder *builder, int32_t iterations, bool reverse);
void loop_end(struct builder *builder);

/* The sequence has one tensor of this shape for each iteration, in any shape of its own. */
struct value *loop_element(struct builder *builder, struct value *sequence, struct shape shape);
struct instruction *loop_state(struct builder *builder, struct value *first);
void loop_carry(struct builder *builder, struct instruction *state, struct value *next);
/* [iterations, the elements of y] */
struct value *loop_stack(struct builder *builder, struct value *y);
struct value *loop_total(struct builder *builder, struct value *term);

/* The shape of such a stack. */
struct shape stacked_shape(const struct loop *loop, struct shape shape);
/* Moves whatever is the same in every iteration to before the loop. Returns where that now is. */
struct body move_invariants(struct builder *builder, struct body body);

#endif
