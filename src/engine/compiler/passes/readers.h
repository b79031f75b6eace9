#ifndef RECURD_ENGINE_COMPILER_PASSES_READERS_H
#define RECURD_ENGINE_COMPILER_PASSES_READERS_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Sets the `readers` of each value: how often it is an input, or an output of the program. A view
 * or a part is read through the value that it lies in, too. */
void count_readers(const struct builder *builder, const struct program *program);

#endif
