/* Eight short steps as one launch, which spares the host most of its calls to the driver.
 *
 * The workspace has a block on the device with the inputs and the results of eight steps. One
 * kernel fills the inputs, from pinned memory or from data sets on the device. One graph then runs
 * the steps, each on its own inputs, and copies each one's outputs and halt flag to its own place.
 * One more kernel brings those to the host. The graph holds no address of the host's, so it serves
 * every set of buffers. The halt flag stays set, so the first step whose copy of it is set is the
 * one that halted, and none after it has changed anything.
 *
 * All of this memory is taken only if it is free. */
#ifndef RECURD_ENGINE_RUNTIME_STEP_GROUPS_H
#define RECURD_ENGINE_RUNTIME_STEP_GROUPS_H

#include "engine/runtime/workspace_state.h"

#define GROUP_STEPS 8

/* Ask when so many steps of the plan are at hand. `totals` are theirs, or NULL. */
bool step_group_is_due(struct workspace *workspace, struct plan *plan, const struct totals *totals);
/* How long the device takes for a group, once one has been due. */
double step_group_microseconds(const struct plan *plan, bool sums);

/* Makes idle buffers those of a group: `inputs`, `outputs` and `halted` are then arrays. They need
 * no inputs if those are to be cut on the device. False if they cannot be had. */
bool step_group_fit(struct step_buffers *buffers, struct plan *plan, bool sums, bool with_inputs);
/* Like workspace_submit, for up to GROUP_STEPS steps, whose inputs have been checked. Fewer than
 * that are launched one by one. The gradient statistics are the last one's. */
bool step_group_submit(struct workspace *workspace, struct plan *plan, struct step_buffers *buffers,
                       uint32_t steps, struct error *error);

/* Frees the block and the graphs that use it. False if there was none. */
bool step_groups_release(struct workspace *workspace);

#endif
