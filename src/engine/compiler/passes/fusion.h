/* Chooses the instructions that run as one: see ir/fusion.h.
 *
 * Each instruction starts as a group of its own. In order, each then tries to join the groups that
 * compute its inputs, and those that last read them. A group is always a run of neighbours in the
 * list. So to join two, whatever lies between them moves behind the second if it depends on the
 * first, and otherwise before the first. They cannot be joined if the second depends on the first
 * through something else, or if their program would exceed a limit. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_FUSION_H
#define RECURD_ENGINE_COMPILER_PASSES_FUSION_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* For instructions without ports. Constants that it has absorbed are left as dead code. */
void fuse(struct builder *builder, const struct program *program);

#endif
