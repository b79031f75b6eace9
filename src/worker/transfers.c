/* Writing, reading and resetting variables. */
#include "worker/runner.h"

#include <stdlib.h>
#include <string.h>

void transfer_release(struct runner *runner)
{
    if (!runner->variables)
        return;
    struct budget *budget = &runner->resident->budget.budget;
    free((void *)runner->variables);
    budget->release(budget, (struct charge){USE_STAGING, runner->transfer_bytes, 0});
    runner->variables = NULL;
}

/* The contents are held whole, so that a write which is cut short changes nothing. */
bool transfer_begin(struct runner *runner, const Recurd__V1__VariableNames *names)
{
    const struct variables *all = &runner->resident->workspace->variables;
    struct budget *budget = &runner->resident->budget.budget;
    if (names->n_names > MAX_VARIABLES)
        return FAIL(&runner->failure, ERROR_INVALID, "Name each variable once.",
                    "The command names %zu variables, and the limit is %d", names->n_names,
                    MAX_VARIABLES);
    const struct variable *found[MAX_VARIABLES];
    size_t content_bytes = 0;
    for (size_t i = 0; i < names->n_names; i++) {
        found[i] = variables_find(all, names->names[i], &runner->failure);
        if (!found[i])
            return false;
        if (runner->command.action != ACTION(RESET_VARIABLES))
            content_bytes += shape_bytes(found[i]->shape);
    }
    size_t list_bytes = (names->n_names + 1) * sizeof(struct variable *);
    struct charge charge = {USE_STAGING, list_bytes + content_bytes, 0};
    if (!budget->reserve(budget, charge, &runner->failure))
        return false;
    runner->variables = (const struct variable **)malloc(charge.host_bytes);
    if (!runner->variables) {
        budget->release(budget, charge);
        return FAIL_OUT_OF_MEMORY(&runner->failure);
    }
    memcpy((void *)runner->variables, (void *)found, names->n_names * sizeof(struct variable *));
    runner->variable_count = names->n_names;
    runner->transfer_bytes = charge.host_bytes;
    runner->contents = (uint8_t *)runner->variables + list_bytes;
    runner->command.input_bytes =
        runner->command.action == ACTION(WRITE_VARIABLES) ? content_bytes : 0;
    return true;
}

bool transfer_apply(struct runner *runner, struct error *error)
{
    struct workspace *workspace = runner->resident->workspace;
    Recurd__V1__Command__ActionCase action = runner->command.action;
    size_t offset = 0;
    for (size_t i = 0; i < runner->variable_count; i++) {
        const struct variable *variable = runner->variables[i];
        size_t bytes = shape_bytes(variable->shape);
        uint8_t *data = action == ACTION(RESET_VARIABLES) ? NULL : runner->contents + offset;
        if (action == ACTION(READ_VARIABLES)
                ? !workspace_read(workspace, variable, 0, data, bytes, error)
                : !workspace_write(workspace, variable, 0, data, bytes, error))
            return false;
        offset += bytes;
    }
    workspace->applied.sequence = runner->command.sequence;
    if (action != ACTION(READ_VARIABLES)) {
        transfer_release(runner);
        return true;
    }
    flight_launch(runner, offset);
    runner->settled++;
    return true;
}
