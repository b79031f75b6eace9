/* Reverse-mode differentiation: instructions in, more instructions out.
 *
 * A pass from the first instruction to the last marks the values that depend on a source. A pass
 * back from the loss then calls each instruction's `differentiate`, which turns the gradients of
 * its outputs into terms of the gradients of its marked inputs. What that emits is ordinary
 * instructions, so back ends know nothing of gradients, and they can be differentiated in
 * turn. A loop's gradient is another loop: see loops/loop_gradient.c. */
#ifndef RECURD_ENGINE_GRAPH_OPS_GRADIENT_H
#define RECURD_ENGINE_GRAPH_OPS_GRADIENT_H

#include "engine/ir/builder.h"

/* Sets gradients[i] to the gradient of the scalar `loss` with respect to sources[i]. */
void build_gradients(struct builder *builder, struct value *loss, struct value *const *sources,
                     uint32_t count, struct value **gradients);
/* For `differentiate`: adds a term to a value's gradient. Call it only if the value `varies`. */
void add_gradient(struct builder *builder, struct value *value, struct value *term);
/* A `differentiate` for results that are constant wherever they have a derivative at all. */
void differentiate_nothing(struct builder *builder, struct instruction *instruction);

/* These two call each other. The first is in loop_gradient.c. */
void differentiate_loop(struct builder *builder, struct body forward);
/* The pass back, from `last` until it meets `before`. The instructions that
 * lie in `scope`, or in a loop around it, count as straight code. */
void differentiate_back(struct builder *builder, struct instruction *last,
                        const struct instruction *before, const struct loop *scope);
/* A term of the gradient of a value from outside a loop, summed over that. */
struct outer_term {
    struct value *value, *total;
    struct outer_term *next;
};

#endif
