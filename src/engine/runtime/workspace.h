/* Variables, the graphs that share them, and the plans and memory that running those takes.
 * Everything it holds has been admitted by its budget first. */
#ifndef RECURD_ENGINE_RUNTIME_WORKSPACE_H
#define RECURD_ENGINE_RUNTIME_WORKSPACE_H

#include "engine/runtime/held_steps.h"
#include "engine/runtime/microbatch_search.h"
#include "engine/runtime/plans.h"

/* Of the replay buffer, what a snapshot would hold. */
static inline size_t workspace_replay_bytes(const struct workspace *workspace)
{
    return workspace->replay_buffer.is_open ? 0 : workspace->replay_buffer.bytes;
}

struct workspace *workspace_create(struct backend *backend, struct budget *budget,
                                   struct error *error);
/* One that can be given variables, graphs and plans, but has no device memory and runs nothing. */
struct workspace *workspace_create_shapes_only(struct backend *backend, struct budget *budget,
                                               struct error *error);
void workspace_destroy(struct workspace *workspace);

/* Owns the graph even if it fails. `id` is not 0, and not in use. */
bool workspace_add_graph(struct workspace *workspace, uint32_t id, struct graph *graph,
                         const uint8_t *source, size_t source_bytes, struct error *error);
bool workspace_delete_graph(struct workspace *workspace, uint32_t id, struct error *error);

/* Queues a step on buffers that are fitted and filled. Only a plan's first step, and the one that
 * is captured, can allocate. If the step comes back halted, call workspace_clear_halt. */
bool workspace_submit(struct workspace *workspace, struct plan *plan, struct step_buffers *buffers,
                      struct error *error);
bool workspace_clear_halt(struct workspace *workspace, struct error *error);

/* Each follows all its queued work, and is done with `data` on return. Writing NULL writes zeros.
 */
bool workspace_write(struct workspace *workspace, const struct variable *variable, size_t offset,
                     const void *data, size_t bytes, struct error *error);
bool workspace_read(struct workspace *workspace, const struct variable *variable, size_t offset,
                    void *data, size_t bytes, struct error *error);

#endif
