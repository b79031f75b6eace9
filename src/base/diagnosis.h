/* What was found while setting up, for `recurd doctor` and for warnings to clients. */
#ifndef RECURD_BASE_DIAGNOSIS_H
#define RECURD_BASE_DIAGNOSIS_H

#include "base/error.h"

#include <stddef.h>

#define MAX_FINDINGS 64

struct finding {
    char topic[16];
    bool is_problem;
    bool is_absence;   /* something is not there, which is no fault of the machine's */
    struct error text; /* only its statement and hint */
};

/* Holds no pointer, so it crosses between processes as bytes. */
struct diagnosis {
    size_t count;
    struct finding findings[MAX_FINDINGS];
};

/* `diagnosis` may be NULL. Repeats, and findings beyond the limit, are dropped. */
__attribute__((format(printf, 3, 4))) void
diagnosis_note(struct diagnosis *diagnosis, const char *topic, const char *format, ...);
__attribute__((format(printf, 3, 4))) void
diagnosis_absence(struct diagnosis *diagnosis, const char *topic, const char *format, ...);
void diagnosis_problem(struct diagnosis *diagnosis, const char *topic, const struct error *error);

#endif
