#ifndef RECURD_ENGINE_COMPILER_SCHEDULE_H
#define RECURD_ENGINE_COMPILER_SCHEDULE_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Turns what the builder holds into the program's instruction list and memory plan. */
bool schedule_program(struct builder *builder, struct program *program);

#endif
