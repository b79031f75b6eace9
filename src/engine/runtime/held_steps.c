#include "engine/runtime/held_steps.h"

#include "engine/runtime/plans.h"

#include <inttypes.h>

bool workspace_has_holds(const struct workspace *workspace)
{
    for (int i = 0; i < MAX_HOLDS; i++)
        if (workspace->holds[i].plan)
            return true;
    return false;
}

static const struct variable *variable_of(const struct instruction *instruction, int operand)
{
    struct value *value = instruction->operands[operand];
    return value ? value_owner(value)->variable : NULL;
}

void workspace_note_updates(struct workspace *workspace, const struct program *program)
{
    workspace->version += program->updates;
    if (!program->updates || !workspace_has_holds(workspace))
        return;
    for (const struct instruction *at = program->after_forward; at; at = at->next)
        for (int i = 0; i < at->output_count; i++)
            if (variable_of(at, i))
                variable_note_write(variable_of(at, i), workspace->version);
}

static void exchange(struct arena *workspaces, struct arena *holds)
{
    struct arena taken = *workspaces;
    *workspaces = *holds;
    *holds = taken;
}

bool workspace_hold(struct workspace *workspace, uint64_t handle, struct plan *plan,
                    struct step_buffers *buffers, struct error *error)
{
    struct hold *hold = workspace->holds;
    while (hold < workspace->holds + MAX_HOLDS && hold->plan)
        hold++;
    if (hold == workspace->holds + MAX_HOLDS)
        return FAIL(error, ERROR_EXHAUSTED, "Resume or drop one first.",
                    "The workspace already holds %d steps, which is the limit", MAX_HOLDS);
    const struct program *program = plan->program;
    struct backend *backend = workspace->backend;
    device_stream_select(&workspace->stream);
    /* An upload may overtake replayed steps, which read the same block of inputs. */
    if (!step_inputs_check(buffers->inputs, program, error) ||
        (uses_speedup(backend, FEATURE_REPLAY) && !backend->wait(backend, NULL, error)) ||
        !arena_ensure(&workspace->inputs, program->input_block_bytes, error) ||
        !arena_ensure(&workspace->arena, program->arena_bytes, error) ||
        !step_buffers_submit(buffers, program,
                             (struct submission){&workspace->stream, &workspace->kept,
                                                 EXTENT_FORWARD, &workspace->arena,
                                                 &workspace->inputs, NULL},
                             error))
        return false;
    struct arena empty = arena_empty(&backend->memory, workspace->budget, USE_ACTIVATIONS);
    *hold = (struct hold){plan, handle, workspace->version, empty, empty};
    plan->users++;
    exchange(&workspace->inputs, &hold->inputs);
    exchange(&workspace->arena, &hold->arena);
    return true;
}

static const struct variable *find_stale_read(const struct hold *hold)
{
    const struct program *program = hold->plan->program;
    for (const struct instruction *at = program->first; at != program->after_forward; at = at->next)
        for (int i = at->output_count; i < at->operand_count; i++)
            if (variable_of(at, i) && variable_of(at, i)->written_at > hold->version)
                return variable_of(at, i);
    return NULL;
}

bool workspace_resume(struct workspace *workspace, const struct hold *hold,
                      struct step_buffers *buffers, struct error *error)
{
    const struct variable *stale = find_stale_read(hold);
    if (stale)
        return FAIL(error, ERROR_PRECONDITION, "Drop it, and run its forward pass again.",
                    "The variable \"%s\" has been written since step %" PRIu64
                    " read it and was held",
                    stale->name, hold->handle);
    workspace_note_updates(workspace, hold->plan->program);
    return step_buffers_submit(buffers, hold->plan->program,
                               (struct submission){&workspace->stream, &workspace->kept,
                                                   EXTENT_REMAINDER, &hold->arena, &hold->inputs,
                                                   NULL},
                               error);
}

struct hold *workspace_find_hold(struct workspace *workspace, uint64_t handle, struct error *error)
{
    for (int i = 0; i < MAX_HOLDS; i++)
        if (workspace->holds[i].plan && workspace->holds[i].handle == handle)
            return &workspace->holds[i];
    error_set(error, ERROR_NOT_FOUND,
              "A held step ends when it is resumed or dropped, or its workspace is parked. Run its "
              "forward pass again.",
              "The workspace holds no step %" PRIu64, handle);
    return NULL;
}

static void keep_the_larger(struct arena *workspaces, struct arena *holds)
{
    if (holds->bytes > workspaces->bytes)
        exchange(workspaces, holds);
    arena_release(holds);
}

void workspace_drop_hold(struct workspace *workspace, struct hold *hold)
{
    keep_the_larger(&workspace->inputs, &hold->inputs);
    keep_the_larger(&workspace->arena, &hold->arena);
    workspace_return_plan(workspace, hold->plan);
    hold->plan = NULL;
}
