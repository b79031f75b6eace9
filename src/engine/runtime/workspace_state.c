#include "engine/runtime/workspace_state.h"

struct stored_graph *workspace_graph_entry(struct workspace *workspace, uint32_t id)
{
    for (int i = 0; i < MAX_GRAPHS; i++)
        if (workspace->graphs[i].id == id)
            return &workspace->graphs[i];
    return NULL;
}

struct stored_graph *workspace_find_graph(struct workspace *workspace, uint32_t id,
                                          struct error *error)
{
    struct stored_graph *stored = id == 0 ? NULL : workspace_graph_entry(workspace, id);
    if (!stored)
        error_set(error, ERROR_NOT_FOUND, "Use an id that CreateGraph returned.",
                  "The workspace has no graph %u", id);
    return stored;
}

const struct graph *workspace_graph_for(struct workspace *workspace, struct step_request request,
                                        struct error *error)
{
    struct stored_graph *stored = workspace_find_graph(workspace, request.graph_id, error);
    if (stored && request.shape_count != stored->graph->input_count) {
        error_set(error, ERROR_INVALID, "Give one tensor for each, in the order declared.",
                  "The graph has %u inputs, but was given %zu", stored->graph->input_count,
                  request.shape_count);
        return NULL;
    }
    return stored ? stored->graph : NULL;
}
