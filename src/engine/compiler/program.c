#include "engine/compiler/program.h"

void program_destroy(struct program *program)
{
    if (!program)
        return;
    for (struct instruction *at = program->first; at; at = at->next)
        if (at->prepared)
            program->backend->unprepare(program->backend, at);
    struct pool pool = program->pool;
    pool_clear(&pool);
}

size_t program_output_bytes(const struct program *program, enum extent extent)
{
    size_t bytes = 0;
    for (uint32_t i = 0; i < program->output_count; i++)
        if (extent_has_output(extent, program->outputs[i]))
            bytes += shape_bytes(program->outputs[i]->shape);
    return bytes;
}

bool program_can_halt(const struct program *program)
{
    if (program->after_forward)
        return true;
    const struct instruction *at = program->first;
    while (at && !at->halt_code)
        at = at->next;
    return at != NULL;
}
