/* Measures how long the device takes for one replayed step, without waiting for it. */
#ifndef RECURD_ENGINE_RUNTIME_STEP_TIMER_H
#define RECURD_ENGINE_RUNTIME_STEP_TIMER_H

#include "engine/backend/backend.h"

struct step_timer {
    void *fences[2]; /* NULL unless a step is being timed, or is about to be */
    bool has_started, has_stopped;
    uint32_t questions;
    double microseconds; /* the last that was measured, or 0 */
};

/* Whether a step is known to take at most so long. Asking has a later step timed. */
bool step_timer_is_within(struct step_timer *timer, struct backend *backend, double microseconds);
/* Around each replayed step. They do nothing unless this one is to be timed. */
bool step_timer_start(struct step_timer *timer, struct backend *backend, struct error *error);
bool step_timer_stop(struct step_timer *timer, struct backend *backend, struct error *error);
/* Keeps what it has measured. */
void step_timer_release(struct step_timer *timer, struct backend *backend);

#endif
