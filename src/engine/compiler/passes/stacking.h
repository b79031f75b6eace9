/* Finds recurrent layers that follow each other directly, and that the back end can run as one.
 *
 * Each layer's sequence must be read only by the next layer and by their gradients, and the next
 * must read nothing else of the stack. Either none has a gradient, or all have and those follow
 * each other likewise. All but the last instruction of each pass then get `runs_with_next`. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_STACKING_H
#define RECURD_ENGINE_COMPILER_PASSES_STACKING_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Only pairing may follow it. */
void stack_layers(struct builder *builder, const struct program *program);

#endif
