/* Drops the instructions, and the outputs of instructions, that no output of the program and no
 * update needs. Views go too: they have served differentiation, and their values say the rest. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_DEAD_CODE_H
#define RECURD_ENGINE_COMPILER_PASSES_DEAD_CODE_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Sets `needed` on the owners of the values that stay. */
void drop_dead_code(struct builder *builder, const struct program *program);

#endif
