/* Translates a group of instructions into one fused instruction: see ir/fusion.h. */
#ifndef RECURD_ENGINE_COMPILER_PASSES_FUSED_PROGRAM_H
#define RECURD_ENGINE_COMPILER_PASSES_FUSED_PROGRAM_H

#include "engine/ir/fusion.h"
#include "engine/ir/instruction.h"

#define MAX_FUSED_INSTRUCTIONS FUSED_STEPS

struct translation {
    struct fusion fusion;
    int output_count, operand_count;
    struct value *operands[FUSED_TENSORS];
    int32_t count;
    bool has_constants;
};

/* Whether it can be part of any group. */
bool is_fusable(const struct instruction *instruction);
/* The members are in order, and each value's `readers` is how often the program reads it. False if
 * they do not fit together, or exceed a limit. */
bool translate_group(struct instruction *const *members, int count,
                     struct translation *translation);

#endif
