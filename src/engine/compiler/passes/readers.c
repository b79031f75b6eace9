#include "engine/compiler/passes/readers.h"

static void note_read(struct value *value)
{
    for (; value; value = value->viewed)
        value->readers++;
}

void count_readers(const struct builder *builder, const struct program *program)
{
    const struct instruction *lists[] = {builder->first, builder->first_update};
    for (int list = 0; list < 2; list++)
        for (const struct instruction *at = lists[list]; at; at = at->next)
            FOR_OPERANDS(operand, at, 0, at->operand_count)
                for (struct value *value = operand; value; value = value->viewed)
                    value->readers = 0;
    for (int list = 0; list < 2; list++)
        for (const struct instruction *at = lists[list]; at; at = at->next)
            FOR_EACH_INPUT(input, at)
                note_read(input);
    for (uint32_t i = 0; i < program->output_count; i++)
        note_read(program->outputs[i]);
}
