/* A workspace's compiled programs, of which it keeps the most recent. */
#ifndef RECURD_ENGINE_RUNTIME_PLANS_H
#define RECURD_ENGINE_RUNTIME_PLANS_H

#include "engine/runtime/workspace_state.h"

/* Each finds or compiles a plan, which stays until workspace_return_plan. */
struct plan *workspace_take_plan_for(struct workspace *workspace, struct step_request request,
                                     struct error *error);
struct plan *workspace_take_plan(struct workspace *workspace, uint32_t graph_id,
                                 const struct shape *shapes, size_t count, struct error *error);
/* Takes a plan for a program that the caller has compiled, which is destroyed if that fails. */
struct plan *workspace_adopt_plan(struct workspace *workspace, uint32_t graph_id,
                                  struct program *program, struct error *error);
void workspace_return_plan(struct workspace *workspace, struct plan *plan);
/* Frees the plans that are not in use: all of them for id 0, or else one graph's. */
void workspace_drop_plans(struct workspace *workspace, uint32_t graph_id);
/* Frees every plan's captured graphs, for a while. False if there were none. */
bool workspace_drop_captures(struct workspace *workspace);

#endif
