/* Fits the precisions that a graph asks for to those that the device has. */
#ifndef RECURD_ENGINE_COMPILER_PRECISIONS_H
#define RECURD_ENGINE_COMPILER_PRECISIONS_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* A product whose precision the device lacks gets float32, and the program a fallback reason. */
void settle_precisions(struct builder *builder, struct program *program);

#endif
