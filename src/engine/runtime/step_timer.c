#include "engine/runtime/step_timer.h"

/* A graph's first launches are slow. A step that was too slow is timed again, ever more rarely,
 * since other work may have held it up. */
#define FIRST_TIMED_STEP 4
#define MOST_STEPS_BETWEEN_TIMINGS 256

static bool is_timed(uint32_t step)
{
    return step >= FIRST_TIMED_STEP &&
           ((step & (step - 1)) == 0 || step % MOST_STEPS_BETWEEN_TIMINGS == 0);
}

void step_timer_release(struct step_timer *timer, struct backend *backend)
{
    for (int i = 0; i < 2; i++)
        if (timer->fences[i])
            backend->destroy_fence(backend, timer->fences[i]);
    *timer =
        (struct step_timer){.questions = timer->questions, .microseconds = timer->microseconds};
}

static void make_fences(struct step_timer *timer, struct backend *backend)
{
    struct error ignored;
    if (!backend->graphs.create_timed_fence(backend, &timer->fences[0], &ignored) ||
        !backend->graphs.create_timed_fence(backend, &timer->fences[1], &ignored))
        step_timer_release(timer, backend);
}

bool step_timer_is_within(struct step_timer *timer, struct backend *backend, double microseconds)
{
    double took =
        timer->has_stopped
            ? backend->graphs.microseconds_between(backend, timer->fences[0], timer->fences[1])
            : -1;
    if (took >= 0) {
        timer->microseconds = took;
        step_timer_release(timer, backend);
    }
    if (timer->microseconds > 0 && timer->microseconds <= microseconds)
        return true;
    if (is_timed(++timer->questions) && !timer->fences[0])
        make_fences(timer, backend);
    return false;
}

bool step_timer_start(struct step_timer *timer, struct backend *backend, struct error *error)
{
    if (!timer->fences[0] || timer->has_stopped)
        return true;
    timer->has_started = backend->place_fence(backend, timer->fences[0], error);
    return timer->has_started;
}

bool step_timer_stop(struct step_timer *timer, struct backend *backend, struct error *error)
{
    if (!timer->has_started || timer->has_stopped)
        return true;
    timer->has_stopped = backend->place_fence(backend, timer->fences[1], error);
    return timer->has_stopped;
}
