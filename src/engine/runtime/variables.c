#include "engine/runtime/variables.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

bool variables_open(struct variables *variables, struct device_stream *stream, bool shapes_only,
                    struct error *error)
{
    struct backend *backend = stream->backend;
    struct budget *budget = stream->budget;
    *variables = (struct variables){
        .backend = backend,
        .budget = budget,
        .stream = stream,
        .flag_arena = arena_empty(&backend->memory, budget, USE_VARIABLES),
        .shapes_only = shapes_only,
    };
    if (shapes_only)
        return true;
    if (!arena_ensure(&variables->flag_arena, MEMORY_ALIGNMENT, error))
        return false;
    variables->halt_flag = arena_span(&variables->flag_arena, 0);
    device_stream_select(stream);
    return backend->clear(backend, variables->halt_flag, ELEMENT_BYTES, error);
}

static struct charge group_charge(size_t count)
{
    return (struct charge){USE_GRAPHS,
                           sizeof(struct variable_group) + count * sizeof(struct variable), 0};
}

static void destroy_group(struct variables *variables, struct variable_group *group)
{
    arena_release(&group->arena);
    variables->budget->release(variables->budget, group_charge(group->count));
    free(group);
}

void variables_close(struct variables *variables)
{
    for (struct variable_group *group = variables->groups, *next; group; group = next) {
        next = group->next;
        destroy_group(variables, group);
    }
    arena_release(&variables->flag_arena);
    variables->groups = NULL;
}

static bool check_names(const struct variables *variables, const struct input_spec *specs,
                        size_t count, struct error *error)
{
    if (count > MAX_VARIABLES - variables->count)
        return FAIL(error, ERROR_EXHAUSTED, "Use another workspace.",
                    "The workspace would hold %zu variables, and the limit is %d",
                    variables->count + count, MAX_VARIABLES);
    for (size_t i = 0; i < count; i++) {
        if (!name_check("variable", specs[i].name, error))
            return false;
        if (strncmp(specs[i].name, "__", 2) == 0)
            return FAIL(error, ERROR_INVALID, "Snapshots use such names; choose another.",
                        "The variable name \"%s\" starts with two underscores", specs[i].name);
        bool taken = variables_lookup(variables, specs[i].name) != NULL;
        for (size_t k = 0; k < i && !taken; k++)
            taken = strcmp(specs[k].name, specs[i].name) == 0;
        if (taken)
            return FAIL(error, ERROR_EXISTS, "Give each variable its own name.",
                        "There is already a variable \"%s\"", specs[i].name);
    }
    return true;
}

static bool allocate_group(const struct variables *variables, struct variable_group *group,
                           struct error *error)
{
    struct backend *backend = variables->backend;
    struct pool scratch = {.limit_bytes = MIB};
    struct block *blocks = pool_array(&scratch, group->count, sizeof *blocks);
    struct block **order = (struct block **)pool_array(&scratch, group->count, sizeof *order);
    bool ok = !scratch.refused || FAIL_OUT_OF_MEMORY(error);
    for (size_t i = 0; ok && i < group->count; i++) {
        blocks[i].bytes = shape_bytes(group->variables[i].shape);
        order[i] = &blocks[i];
    }
    ok = ok && arena_plan(order, group->count, &backend->memory, &group->bytes, error) &&
         (variables->shapes_only || arena_ensure(&group->arena, group->bytes, error));
    for (size_t i = 0; ok && !variables->shapes_only && i < group->count; i++) {
        group->variables[i].span = arena_span(&group->arena, blocks[i].address);
        device_stream_select(variables->stream);
        ok = backend->clear(backend, group->variables[i].span, blocks[i].bytes, error);
    }
    pool_clear(&scratch);
    return ok;
}

bool variables_declare(struct variables *variables, const struct input_spec *specs, size_t count,
                       struct error *error)
{
    if (count == 0)
        return true;
    struct budget *budget = variables->budget;
    if (!check_names(variables, specs, count, error) ||
        !budget->reserve(budget, group_charge(count), error))
        return false;
    struct variable_group *group = calloc(1, group_charge(count).host_bytes);
    if (!group) {
        budget->release(budget, group_charge(count));
        return FAIL_OUT_OF_MEMORY(error);
    }
    group->arena = arena_empty(&variables->backend->memory, budget, USE_VARIABLES);
    group->count = count;
    for (size_t i = 0; i < count; i++) {
        text_copy(group->variables[i].name, sizeof group->variables[i].name, specs[i].name);
        group->variables[i].shape = specs[i].shape;
    }
    if (!allocate_group(variables, group, error)) {
        destroy_group(variables, group);
        return false;
    }
    struct variable_group **end = &variables->groups;
    while (*end)
        end = &(*end)->next;
    *end = group;
    variables->count += count;
    return true;
}

/* Others see a variable as constant, but it lives in a group, which is not. */
void variable_note_write(const struct variable *variable, uint64_t version)
{
    ((struct variable *)variable)->written_at = version;
}

void variables_count_bytes(const struct variables *variables, struct account *account)
{
    uint64_t bytes = MEMORY_ALIGNMENT;
    for (const struct variable_group *group = variables->groups; group; group = group->next) {
        account->host_bytes[USE_GRAPHS] += group_charge(group->count).host_bytes;
        bytes += group->bytes;
    }
    account->device_bytes[USE_VARIABLES] += bytes;
    if (growth_takes_host_memory(&variables->backend->memory))
        account->host_bytes[USE_VARIABLES] += bytes;
}
