/* The CPU back end. */
#ifndef RECURD_ENGINE_BACKEND_CPU_BACKEND_H
#define RECURD_ENGINE_BACKEND_CPU_BACKEND_H

#include "engine/backend/backend.h"
#include "engine/backend/cpu/threads.h"

struct cpu_options {
    int threads;      /* 0 for one on each core that the process may use, up to 16 */
    int isas_skipped; /* so many of the widest instruction sets go unused */
};

/* How many instruction sets this processor has, of those that the arithmetic is compiled for. */
int cpu_isa_count(void);

/* Its results do not depend on the number of threads. */
struct backend *cpu_open(struct cpu_options options, struct error *error);

#endif
