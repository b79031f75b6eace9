/* What the server counts from its start. Every name comes from a fixed list. */
#ifndef RECURD_SERVER_SYSTEM_COUNTERS_H
#define RECURD_SERVER_SYSTEM_COUNTERS_H

#include "wire/messages.h"

#define CODE_COUNT (ERROR_UNAUTHENTICATED + 1)
#define ENDING_COUNT 3

enum refusal {
    REFUSED_BUSY,
    REFUSED_TOO_LARGE,
    REFUSED_QUOTA,
    REFUSED_UNAUTHENTICATED,
    REFUSED_FORBIDDEN,
    REFUSAL_COUNT,
};

struct counters {
    double started_at;
    uint64_t calls[CODE_COUNT], refusals[REFUSAL_COUNT], ended_jobs[ENDING_COUNT];
};

extern const char *const code_names[CODE_COUNT];
extern const char *const refusal_names[REFUSAL_COUNT];
extern const char *const ending_names[ENDING_COUNT];

/* `error` is NULL for success. */
void count_call(struct counters *counters, const struct error *error);
/* For a job whose state has become this one. */
void count_job(struct counters *counters, Recurd__V1__JobState state);

#endif
