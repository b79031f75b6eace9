#include "cli/commands/job_text.h"

#include "base/util.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

Recurd__V1__JobName job_named_by(const struct arguments *arguments)
{
    Recurd__V1__JobName name = RECURD__V1__JOB_NAME__INIT;
    name.name = arguments->operand;
    name.owner = arguments->flags[FLAG_USER];
    return name;
}

static const char *const state_names[] = {
    [JOB_STATE(UNSPECIFIED)] = "unknown", [JOB_STATE(QUEUED)] = "queued",
    [JOB_STATE(RUNNING)] = "running",     [JOB_STATE(PAUSED)] = "paused",
    [JOB_STATE(FINISHED)] = "finished",   [JOB_STATE(FAILED)] = "failed",
    [JOB_STATE(CANCELLED)] = "cancelled",
};

Recurd__V1__JobState job_state_named(const char *name)
{
    size_t state = COUNT_OF(state_names) - 1;
    while (state > 0 && strcmp(state_names[state], name) != 0)
        state--;
    return (Recurd__V1__JobState)state;
}

struct short_text job_state(const Recurd__V1__Job *job)
{
    struct short_text result;
    text_copy(result.text, sizeof result.text,
              state_names[(size_t)job->state < COUNT_OF(state_names) ? job->state
                                                                     : JOB_STATE(UNSPECIFIED)]);
    if (job->is_held)
        text_append(result.text, sizeof result.text, " and held");
    if (job->state == JOB_STATE(QUEUED) && job->queue_place > 0)
        text_append(result.text, sizeof result.text, " #%u", job->queue_place);
    return result;
}

struct short_text job_epoch(const Recurd__V1__Job *job)
{
    bool has_begun = job->state != JOB_STATE(FINISHED) &&
                     (job->state == JOB_STATE(RUNNING) || job->epoch_step > 0);
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%u/%u", LESSER(job->epoch + has_begun, job->epochs),
             job->epochs);
    return result;
}

struct short_text job_progress(const Recurd__V1__Job *job)
{
    double done = job->epoch + (double)job->epoch_step / GREATER(job->epoch_steps, 1);
    double percent = job->state == JOB_STATE(FINISHED) ? 100 : 100 * done / GREATER(job->epochs, 1);
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.0f%%", floor(LESSER(percent, 100)));
    return result;
}

const char *job_note(const Recurd__V1__Job *job)
{
    return *job->reason ? job->reason : job->warning;
}
