#include "server/system/counters.h"

const char *const code_names[CODE_COUNT] = {
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
};
const char *const refusal_names[REFUSAL_COUNT] = {"busy", "too_large", "quota", "unauthenticated",
                                                  "forbidden"};
const char *const ending_names[ENDING_COUNT] = {"finished", "failed", "cancelled"};

void count_call(struct counters *counters, const struct error *error)
{
    enum error_code code = error ? error->code : ERROR_NONE;
    counters->calls[code]++;
    if (code == ERROR_UNAUTHENTICATED)
        counters->refusals[REFUSED_UNAUTHENTICATED]++;
    else if (code == ERROR_PERMISSION)
        counters->refusals[REFUSED_FORBIDDEN]++;
    else if (code == ERROR_EXHAUSTED && error->is_quota)
        counters->refusals[REFUSED_QUOTA]++;
    else if (code == ERROR_EXHAUSTED)
        counters->refusals[error->fits_later ? REFUSED_BUSY : REFUSED_TOO_LARGE]++;
}

void count_job(struct counters *counters, Recurd__V1__JobState state)
{
    static const Recurd__V1__JobState endings[ENDING_COUNT] = {
        RECURD__V1__JOB_STATE__JOB_STATE_FINISHED, RECURD__V1__JOB_STATE__JOB_STATE_FAILED,
        RECURD__V1__JOB_STATE__JOB_STATE_CANCELLED};
    for (size_t i = 0; i < ENDING_COUNT; i++)
        counters->ended_jobs[i] += state == endings[i];
}
