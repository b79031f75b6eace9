#include "engine/runtime/workspace.h"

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

static struct workspace *create(struct backend *backend, struct budget *budget, bool shapes_only,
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
    workspace->ceiling = (struct ceiling){UINT64_MAX, UINT64_MAX};
    workspace->arena = workspace->inputs = workspace->group_block =
        arena_empty(&backend->memory, budget, USE_ACTIVATIONS);
    device_stream_init(&workspace->stream, backend, budget);
    if (variables_open(&workspace->variables, &workspace->stream, shapes_only, error))
        return workspace;
    workspace_destroy(workspace);
    return NULL;
}

struct workspace *workspace_create(struct backend *backend, struct budget *budget,
                                   struct error *error)
{
    return create(backend, budget, false, error);
}

struct workspace *workspace_create_shapes_only(struct backend *backend, struct budget *budget,
                                               struct error *error)
{
    return create(backend, budget, true, error);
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
    device_stream_release(&workspace->stream);
    for (int i = 0; i < MAX_HOLDS; i++)
        if (workspace->holds[i].plan)
            workspace_drop_hold(workspace, &workspace->holds[i]);
    arena_release(&workspace->arena);
    arena_release(&workspace->inputs);
    arena_release(&workspace->group_block);
    variables_close(&workspace->variables);
    for (int i = 0; i < MAX_PLANS; i++)
        workspace->plans[i].users = 0;
    workspace_drop_plans(workspace, 0);
    for (int i = 0; i < MAX_GRAPHS; i++)
        destroy_graph(workspace, &workspace->graphs[i]);
    device_stream_close(&workspace->stream);
    give_back(workspace->budget, sizeof *workspace);
    free(workspace);
}

bool workspace_add_graph(struct workspace *workspace, uint32_t id, struct graph *graph,
                         const uint8_t *source, size_t source_bytes, struct error *error)
{
    struct stored_graph *stored = workspace_graph_entry(workspace, 0);
    bool is_free = stored && !workspace_graph_entry(workspace, id);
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
    workspace->graphs_version++;
    return true;
}

bool workspace_delete_graph(struct workspace *workspace, uint32_t id, struct error *error)
{
    struct stored_graph *stored = workspace_find_graph(workspace, id, error);
    if (!stored)
        return false;
    destroy_graph(workspace, stored);
    workspace->graphs_version++;
    workspace_drop_plans(workspace, id);
    for (int i = 0; i < MAX_PLANS; i++)
        if (workspace->plans[i].graph_id == id)
            workspace->plans[i].graph_id = 0;
    return true;
}

bool workspace_submit(struct workspace *workspace, struct plan *plan, struct step_buffers *buffers,
                      struct error *error)
{
    const struct program *program = plan->program;
    struct submission submission = {&workspace->stream, &workspace->kept,   EXTENT_WHOLE,
                                    &workspace->arena,  &workspace->inputs, NULL};
    if (can_replay(program))
        submission.capture = &plan->captures[totals_are_on_device(buffers->summing.totals)];
    if ((!buffers->cut && !step_inputs_check(buffers->inputs, program, error)) ||
        !arena_ensure(&workspace->arena, program->arena_bytes, error) ||
        !arena_ensure(&workspace->inputs, retained_input_bytes(program, false), error))
        return false;
    workspace_note_updates(workspace, program);
    return step_buffers_submit(buffers, program, submission, error);
}

bool workspace_clear_halt(struct workspace *workspace, struct error *error)
{
    device_stream_select(&workspace->stream);
    return workspace->backend->clear(workspace->backend, workspace->variables.halt_flag,
                                     ELEMENT_BYTES, error);
}

bool workspace_write(struct workspace *workspace, const struct variable *variable, size_t offset,
                     const void *data, size_t bytes, struct error *error)
{
    struct backend *backend = workspace->backend;
    struct span to = {variable->span.buffer, variable->span.offset + offset};
    variable_note_write(variable, ++workspace->version);
    workspace->kept = (struct kept_memory){0};
    device_stream_select(&workspace->stream);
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
    device_stream_select(&workspace->stream);
    return backend->download(backend, data, from, bytes, error) &&
           backend->wait(backend, NULL, error);
}
