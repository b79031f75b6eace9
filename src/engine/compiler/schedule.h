/* Scheduling and memory planning. Lowering leaves two lists of instructions, the computation and
 * the updates, each with every value written before it is read. From those, with passes/:
 *
 *   1. What no output and no update needs is dropped, and so is what would be
 *      computed twice (dead_code.h, common_values.h).
 *   2. Loops are made lean and given their addresses (loop_passes.h), and instructions are fused
 *      (fusion.h). A read of a variable that an earlier update would have overwritten gets a copy.
 *   3. A stable sort puts the instructions in phases: forward, backward, checks, updates. So a step
 * can be held after its forward pass, and a failed check stops every update.
 *   4. The back end prepares each instruction, and says how much scratch space it needs.
 *   5. Each value lives from the instruction that writes it to its last reader, and scratch space
 *      for its one instruction. arena_plan gives them addresses such that two overlap only if
 *      their lifetimes do not. The arena's size is then known, and nothing has been allocated. */
#ifndef RECURD_ENGINE_COMPILER_SCHEDULE_H
#define RECURD_ENGINE_COMPILER_SCHEDULE_H

#include "engine/compiler/program.h"
#include "engine/ir/builder.h"

/* Turns what the builder holds into the program's instruction list and memory plan. */
bool schedule_program(struct builder *builder, struct program *program, bool fuses);

#endif
