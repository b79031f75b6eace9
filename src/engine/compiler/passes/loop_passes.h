/* Turns the loops that lowering has emitted into ones that can run. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_LOOP_PASSES_H
#define RECURD_ENGINE_COMPILER_PASSES_LOOP_PASSES_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* For instructions without dead code. It leaves no ports. */
void compile_loops(struct builder *builder, const struct program *program);

#endif
