/* Admission: a command gets all the memory for its steps before it takes any of its data, so a step
 * never runs out, and a command that must wait can begin again later. With d steps in flight it
 * needs
 *
 *     arena + kept inputs + d * step buffers + totals
 *
 * where the plan gives each size, and what the workspace already holds is reused. Each part is
 * reserved on the server's ledger before it is allocated. If the ledger refuses one that would fit
 * without other workspaces, the worker frees caches, and then parks idle workspaces, the least
 * recently used first. If running work holds the memory, the refusal has `fits_later`: the command
 * gives back what it took, and waits. It waits only for work that is running or being saved, so two
 * cannot wait for each other.
 *
 * A command that cannot fit even alone is tried once more without what the workspace had kept for
 * other shapes. Then it fails, and names the largest batch that fits, which is found by bisection.
 */
#ifndef RECURD_WORKER_SCHEDULING_ADMISSION_H
#define RECURD_WORKER_SCHEDULING_ADMISSION_H

#include "worker/worker.h"

/* A reservation that does not fit first parks idle workspaces. */
struct remote_budget remote_budget(struct worker *worker, struct workspace_id id);

/* The workspace's budget is a remote one. */
struct ceiling measure_ceiling(const struct workspace *workspace);

enum step_kind {
    STEPS_OF_STREAM,
    STEP_TO_HOLD,
    STEP_OF_CALL, /* a unary call, which may come between two steps of a stream */
};

/* What steps run on, beside the workspace's arena. None of it may be in use. */
struct step_memory {
    enum step_kind kind;
    int buffers_count;
    struct step_buffers *step_buffers[MAX_STEPS_IN_FLIGHT];
    struct totals *totals; /* or NULL */
};

/* Takes all the memory that steps of the plan need. */
bool admit_steps(struct loaded_workspace *loaded, const struct plan *plan,
                 const struct step_memory *memory, struct error *error);

/* Frees `memory`, and all else that the workspace keeps from earlier steps. They may be
 * all that is in the way of something that was refused for good. */
void give_memory_back(struct loaded_workspace *loaded, const struct step_memory *memory);

static inline bool is_refused_for_good(const struct error *error)
{
    return error->code == ERROR_EXHAUSTED && error->needed_bytes > 0 && !error->fits_later;
}

#endif
