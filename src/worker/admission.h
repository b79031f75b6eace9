/* Taking the memory that steps need, and explaining a refusal. */
#ifndef RECURD_WORKER_ADMISSION_H
#define RECURD_WORKER_ADMISSION_H

#include "worker/worker.h"

struct ceiling measure_ceiling(void);

enum step_kind {
    STEPS_OF_STREAM,
    STEP_TO_HOLD,
    STEP_OF_PREDICT, /* it may come between two steps of a stream */
};

/* What steps run on, beside the workspace's arena. None of it may be in use. */
struct step_memory {
    enum step_kind kind;
    int frame_count;
    struct frame *frames[MAX_STEPS_IN_FLIGHT];
    struct totals *totals; /* or NULL */
};

/* Takes all the memory that steps of the plan need. */
bool admit_steps(struct resident *resident, const struct plan *plan,
                 const struct step_memory *memory, struct error *error);

#endif
