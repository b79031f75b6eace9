/* Steps that stop after their forward pass, and go on later. */
#ifndef RECURD_ENGINE_RUNTIME_HELD_STEPS_H
#define RECURD_ENGINE_RUNTIME_HELD_STEPS_H

#include "engine/runtime/workspace_state.h"

/* A held step takes the shared arena with it, and gives it back when it is dropped. It can
 * be resumed until a variable that its forward pass read is written. */
bool workspace_hold(struct workspace *workspace, uint64_t handle, struct plan *plan,
                    struct step_buffers *buffers, struct error *error);
bool workspace_resume(struct workspace *workspace, const struct hold *hold,
                      struct step_buffers *buffers, struct error *error);
struct hold *workspace_find_hold(struct workspace *workspace, uint64_t handle, struct error *error);
void workspace_drop_hold(struct workspace *workspace, struct hold *hold);
bool workspace_has_holds(const struct workspace *workspace);
/* Before a step that runs the program's updates. */
void workspace_note_updates(struct workspace *workspace, const struct program *program);

#endif
