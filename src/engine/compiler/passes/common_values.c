#include "engine/compiler/passes/common_values.h"

#include <string.h>

/* How many of the latest candidates an instruction is compared with. A hash of addresses would make
 * the program depend on where its pool lies. */
#define RECENT 256

/* A large constant is better made twice than kept. */
static bool may_share(const struct instruction *instruction)
{
    enum instruction_kind kind = instruction->kind;
    bool may = (kind == INSTRUCTION_FILL && instruction->count == 1) || kind == INSTRUCTION_CAST ||
               kind == INSTRUCTION_UNARY || kind == INSTRUCTION_BINARY ||
               kind == INSTRUCTION_WHERE || kind == INSTRUCTION_REDUCE;
    FOR_OPERANDS(operand, instruction, 0, instruction->operand_count)
        may &= is_unchanging(operand);
    return may;
}

static struct value *input_of(const struct instruction *instruction, int operand)
{
    return instruction->operands[operand] ? value_storage(instruction->operands[operand]) : NULL;
}

static bool computes_alike(const struct instruction *a, const struct instruction *b)
{
    bool alike = a->kind == b->kind && a->count == b->count && a->loop == b->loop &&
                 a->operands[0]->shape.dtype == b->operands[0]->shape.dtype &&
                 a->operands[0]->after_gradient == b->operands[0]->after_gradient;
    for (int i = 1; alike && i < a->operand_count; i++)
        alike = input_of(a, i) == input_of(b, i);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): an instruction starts as zeros
    return alike && memcmp(&a->params.kernel, &b->params.kernel, sizeof a->params.kernel) == 0;
}

void share_common_values(struct builder *builder)
{
    struct instruction *recent[RECENT];
    int count = 0;
    for (struct instruction *at = builder->first; at; at = at->next) {
        if (!may_share(at))
            continue;
        int found = 0;
        while (found < count && !computes_alike(recent[found], at))
            found++;
        struct instruction *kept = found < count ? recent[found] : at;
        if (kept != at) {
            at->operands[0]->placement = PLACEMENT_VIEW;
            at->operands[0]->viewed = kept->operands[0];
            build_remove(builder, at);
        }
        count += found == count && count < RECENT;
        memmove((void *)(recent + 1), (const void *)recent,
                LESSER(found, RECENT - 1) * sizeof *recent);
        recent[0] = kept;
    }
}
