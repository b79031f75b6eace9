#include "engine/compiler/passes/dead_code.h"

/* True if it has marked any anew. */
static bool need_inputs(const struct instruction *instruction)
{
    bool any = false;
    for (int i = instruction->output_count; i < instruction->operand_count; i++) {
        if (!instruction->operands[i] || instruction->weak_operands >> i & 1)
            continue;
        any |= !value_owner(instruction->operands[i])->needed;
        value_owner(instruction->operands[i])->needed = true;
    }
    return any;
}

static bool is_needed(const struct instruction *instruction)
{
    bool any = false;
    FOR_EACH_OUTPUT(output, instruction)
        any |= value_owner(output)->needed;
    return any && instruction->kind != INSTRUCTION_VIEW;
}

void drop_dead_code(struct builder *builder, const struct program *program)
{
    for (struct instruction *at = builder->first; at; at = at->next)
        FOR_OPERANDS(operand, at, 0, at->operand_count)
            value_owner(operand)->needed = value_owner(operand)->is_kept;
    for (uint32_t i = 0; i < program->output_count; i++)
        value_owner(program->outputs[i])->needed = true;
    for (struct instruction *at = builder->first_update; at; at = at->next)
        need_inputs(at);
    /* An iteration may read what the one before wrote further down. */
    for (bool again = true; again;) {
        again = false;
        for (struct instruction *at = builder->last; at; at = at->previous)
            again |= is_needed(at) && need_inputs(at) && at->loop;
    }
    for (struct instruction *at = builder->first; at; at = at->next) {
        if (!is_needed(at))
            build_remove(builder, at);
        for (int i = 0; i < at->operand_count; i++)
            if (at->operands[i] && !value_owner(at->operands[i])->needed)
                at->operands[i] = NULL;
    }
}
