/* Computes a value again in a loop's gradient, instead of stacking it, where that takes one
 * elementwise instruction on what the gradient reads anyway. A gate's 1 - z and a normalization's
 * centred * scale are such values. Once fused, the instruction costs less than the stack's trip
 * through memory. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_REMATERIALIZATION_H
#define RECURD_ENGINE_COMPILER_PASSES_REMATERIALIZATION_H

#include "engine/ir/builder.h"

/* For a loop without views or dead code, before hoisting. It leaves the stacks as dead code. */
void rematerialize(struct builder *builder, struct body backward);

#endif
