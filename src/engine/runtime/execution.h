/* Queues a program's instructions on its back end. */
#ifndef RECURD_ENGINE_RUNTIME_EXECUTION_H
#define RECURD_ENGINE_RUNTIME_EXECUTION_H

#include "engine/runtime/output_totals.h"

/* A program, and the device memory that one step of it runs on. */
struct step {
    const struct program *program;
    enum extent extent;
    const struct arena *arena;
    struct span inputs;
    const struct totals *totals; /* on the device, which its outputs are added to; or NULL */
};

/* An absent value gives an absent span. */
struct span step_locate(const struct step *step, struct value *value);

/* The program whose `kept` memory is up to date, and the arena that holds it, by their serials. A
 * workspace has one, which all of its steps are given, and clears it when it writes a variable. */
struct kept_memory {
    uint64_t program, arena;
};

/* Comes before each step, and outside its graph. */
bool step_fill_kept(const struct step *step, struct kept_memory *kept, struct error *error);
/* The extent's instructions, and the additions to the totals. */
bool step_execute(const struct step *step, struct error *error);
/* The instructions that only the gradient statistics need. */
bool step_execute_gradient_stats(const struct step *step, struct error *error);

#endif
