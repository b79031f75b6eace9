#include "engine/ir/variable_table.h"

#include <string.h>

const struct variable *variables_lookup(const struct variables *variables, const char *name)
{
    for (const struct variable_group *group = variables->groups; group; group = group->next)
        for (size_t i = 0; i < group->count; i++)
            if (strcmp(group->variables[i].name, name) == 0)
                return &group->variables[i];
    return NULL;
}

const struct variable *variables_find(const struct variables *variables, const char *name,
                                      struct error *error)
{
    const struct variable *variable = variables_lookup(variables, name);
    if (!variable)
        error_set(error, ERROR_INVALID, "Declare it with CreateVariables first.",
                  "The workspace has no variable \"%.128s\"", name);
    return variable;
}
