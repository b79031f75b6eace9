#include "engine/workspace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool admit(struct budget *budget, size_t bytes, struct error *error)
{
    return budget->reserve(budget, (struct charge){USE_GRAPHS, bytes, 0}, error);
}

static void give_back(struct budget *budget, size_t bytes)
{
    budget->release(budget, (struct charge){USE_GRAPHS, bytes, 0});
}

struct workspace *workspace_create(struct backend *backend, struct budget *budget,
                                   struct error *error)
{
    if (!admit(budget, sizeof(struct workspace), error))
        return NULL;
    struct workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace) {
        give_back(budget, sizeof *workspace);
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    workspace->backend = backend;
    workspace->budget = budget;
    workspace->arena = arena_empty(&backend->memory, budget, USE_ACTIVATIONS);
    if (variables_open(&workspace->variables, backend, budget, error))
        return workspace;
    workspace_destroy(workspace);
    return NULL;
}

static void destroy_plan(struct workspace *workspace, struct plan *plan)
{
    if (!plan->program)
        return;
    size_t bytes = plan->program->host_bytes;
    program_destroy(plan->program);
    give_back(workspace->budget, bytes);
    *plan = (struct plan){0};
}

static void destroy_graph(struct workspace *workspace, struct stored_graph *stored)
{
    if (!stored->graph)
        return;
    size_t bytes = stored->graph->pool.held_bytes + stored->source_bytes;
    graph_destroy(stored->graph);
    free(stored->source);
    give_back(workspace->budget, bytes);
    *stored = (struct stored_graph){0};
}

void workspace_destroy(struct workspace *workspace)
{
    if (!workspace)
        return;
    for (int i = 0; i < MAX_HOLDS; i++)
        if (workspace->holds[i].plan)
            workspace_drop_hold(workspace, &workspace->holds[i]);
    arena_release(&workspace->arena);
    variables_close(&workspace->variables);
    for (int i = 0; i < MAX_PLANS; i++)
        destroy_plan(workspace, &workspace->plans[i]);
    for (int i = 0; i < MAX_GRAPHS; i++)
        destroy_graph(workspace, &workspace->graphs[i]);
    give_back(workspace->budget, sizeof *workspace);
    free(workspace);
}

static struct stored_graph *entry_with_id(struct workspace *workspace, uint32_t id)
{
    for (int i = 0; i < MAX_GRAPHS; i++)
        if (workspace->graphs[i].id == id)
            return &workspace->graphs[i];
    return NULL;
}

bool workspace_add_graph(struct workspace *workspace, uint32_t id, struct graph *graph,
                         const uint8_t *source, size_t source_bytes, struct error *error)
{
    struct stored_graph *stored = entry_with_id(workspace, 0);
    bool is_free = stored && !entry_with_id(workspace, id);
    if (stored && !is_free)
        error_set(error, ERROR_EXISTS, "Try again.", "The graph id %u is in use", id);
    if (!stored)
        error_set(error, ERROR_EXHAUSTED, "Delete those that you no longer need.",
                  "The workspace already holds %d graphs, which is the limit", MAX_GRAPHS);
    if (!is_free || !admit(workspace->budget, graph->pool.held_bytes + source_bytes, error)) {
        graph_destroy(graph);
        return false;
    }
    *stored = (struct stored_graph){id, graph, malloc(source_bytes + 1), source_bytes};
    if (!stored->source) {
        destroy_graph(workspace, stored);
        return FAIL_OUT_OF_MEMORY(error);
    }
    memcpy(stored->source, source, source_bytes);

    return true;
}

static struct stored_graph *find_graph(struct workspace *workspace, uint32_t id,
                                       struct error *error)
{
    struct stored_graph *stored = id == 0 ? NULL : entry_with_id(workspace, id);
    if (!stored)
        error_set(error, ERROR_NOT_FOUND, "Use an id that CreateGraph returned.",
                  "The workspace has no graph %u", id);
    return stored;
}

bool workspace_delete_graph(struct workspace *workspace, uint32_t id, struct error *error)
{
    struct stored_graph *stored = find_graph(workspace, id, error);
    if (!stored)
        return false;
    destroy_graph(workspace, stored);
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++) {
        if (plan->graph_id != id)
            continue;
        plan->graph_id = 0;
        if (plan->users == 0)
            destroy_plan(workspace, plan);
    }
    return true;
}

struct program *workspace_compile(struct workspace *workspace, uint32_t graph_id,
                                  const struct shape *shapes, struct error *error)
{
    struct stored_graph *stored = find_graph(workspace, graph_id, error);
    return stored ? program_compile(stored->graph, shapes, &workspace->variables, error) : NULL;
}

static bool plan_serves(const struct plan *plan, uint32_t graph_id, const struct shape *shapes)
{
    bool same = plan->program && plan->graph_id == graph_id;
    for (uint32_t i = 0; same && i < plan->program->input_count; i++)
        same = shape_equal(plan->program->inputs[i].value->shape, shapes[i]);
    return same;
}

/* The least recently used. Holds and one stream cannot keep them all in use. */
static struct plan *plan_to_replace(struct workspace *workspace)
{
    _Static_assert(MAX_PLANS > MAX_HOLDS + 2, "a plan must be free to evict");
    struct plan *oldest = workspace->plans;
    for (struct plan *plan = workspace->plans; plan < workspace->plans + MAX_PLANS; plan++)
        if (plan->users == 0 && (oldest->users > 0 || plan->last_used < oldest->last_used))
            oldest = plan;
    return oldest;
}

struct plan *workspace_take_plan(struct workspace *workspace, uint32_t graph_id,
                                 const struct shape *shapes, size_t count, struct error *error)
{
    struct stored_graph *stored = find_graph(workspace, graph_id, error);
    if (!stored)
        return NULL;
    if (count != stored->graph->input_count) {
        error_set(error, ERROR_INVALID, "Give one tensor for each, in the order declared.",
                  "The graph has %u inputs, but was given %zu", stored->graph->input_count, count);
        return NULL;
    }
    struct plan *plan = workspace->plans, *end = plan + MAX_PLANS;
    while (plan < end && !plan_serves(plan, graph_id, shapes))
        plan++;
    if (plan == end) {
        struct program *program = workspace_compile(workspace, graph_id, shapes, error);
        if (!program || !admit(workspace->budget, program->host_bytes, error)) {
            program_destroy(program);
            return NULL;
        }
        plan = plan_to_replace(workspace);
        destroy_plan(workspace, plan);
        *plan = (struct plan){.program = program, .graph_id = graph_id};
    }
    plan->users++;
    plan->last_used = ++workspace->plans_taken;
    return plan;
}

void workspace_return_plan(struct workspace *workspace, struct plan *plan)
{
    if (plan && --plan->users == 0 && plan->graph_id == 0)
        destroy_plan(workspace, plan);
}

bool workspace_submit(struct workspace *workspace, const struct plan *plan, struct frame *frame,
                      struct error *error)
{
    const struct program *program = plan->program;
    if (!frame_check_inputs(frame, program, error) ||
        !arena_ensure(&workspace->arena, program->arena_bytes, error))
        return false;
    workspace->version += program->updates;
    return frame_submit(frame, program, EXTENT_WHOLE, &workspace->arena, NULL, error);
}

bool workspace_hold(struct workspace *workspace, uint64_t handle, struct plan *plan,
                    struct frame *frame, struct error *error)
{
    struct hold *hold = workspace->holds;
    while (hold < workspace->holds + MAX_HOLDS && hold->plan)
        hold++;
    if (hold == workspace->holds + MAX_HOLDS)
        return FAIL(error, ERROR_EXHAUSTED, "Resume or drop one first.",
                    "The workspace already holds %d steps, which is the limit", MAX_HOLDS);
    const struct program *program = plan->program;
    struct arena empty =
        arena_empty(&workspace->backend->memory, workspace->budget, USE_ACTIVATIONS);
    *hold = (struct hold){plan, handle, workspace->version, empty, empty};
    plan->users++;
    if (frame_check_inputs(frame, program, error) &&
        arena_ensure(&hold->inputs, program->input_block_bytes, error) &&
        arena_ensure(&hold->arena, program->arena_bytes, error) &&
        frame_submit(frame, program, EXTENT_FORWARD, &hold->arena, &hold->inputs, error))
        return true;
    workspace_drop_hold(workspace, hold);
    return false;
}

bool workspace_resume(struct workspace *workspace, const struct hold *hold, struct frame *frame,
                      struct error *error)
{
    if (hold->version != workspace->version)
        return FAIL(error, ERROR_PRECONDITION, "Drop it, and run its forward pass again.",
                    "Variables have been written since step %" PRIu64 " was held", hold->handle);
    workspace->version += hold->plan->program->updates;
    return frame_submit(frame, hold->plan->program, EXTENT_REMAINDER, &hold->arena, &hold->inputs,
                        error);
}

bool workspace_clear_halt(struct workspace *workspace, struct error *error)
{
    return workspace->backend->clear(workspace->backend, workspace->variables.halt_flag,
                                     ELEMENT_BYTES, error);
}

struct hold *workspace_find_hold(struct workspace *workspace, uint64_t handle, struct error *error)
{
    for (int i = 0; i < MAX_HOLDS; i++)
        if (workspace->holds[i].plan && workspace->holds[i].handle == handle)
            return &workspace->holds[i];
    error_set(error, ERROR_NOT_FOUND, "A held step ends when it is resumed, dropped or parked.",
              "The workspace holds no step %" PRIu64, handle);
    return NULL;
}

void workspace_drop_hold(struct workspace *workspace, struct hold *hold)
{
    arena_release(&hold->inputs);
    arena_release(&hold->arena);
    workspace_return_plan(workspace, hold->plan);
    hold->plan = NULL;
}

bool workspace_write(struct workspace *workspace, const struct variable *variable, size_t offset,
                     const void *data, size_t bytes, struct error *error)
{
    struct backend *backend = workspace->backend;
    struct span to = {variable->span.buffer, variable->span.offset + offset};
    workspace->version++;
    if (!data)
        return backend->clear(backend, to, bytes, error);
    return backend->wait(backend, NULL, error) &&
           backend->upload(backend, to, data, bytes, error) && backend->wait(backend, NULL, error);
}

bool workspace_read(struct workspace *workspace, const struct variable *variable, size_t offset,
                    void *data, size_t bytes, struct error *error)
{
    struct backend *backend = workspace->backend;
    struct span from = {variable->span.buffer, variable->span.offset + offset};
    return backend->download(backend, data, from, bytes, error) &&
           backend->wait(backend, NULL, error);
}
