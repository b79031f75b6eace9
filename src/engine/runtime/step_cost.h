/* How long a step is likely to take, and so whether it is handed to a thread.
 *
 * On the CPU a hand-over costs tens of microseconds. It is made for a step that would hold other
 * work up for long, and for all but the least while other workspaces want the other cores. On a GPU
 * it is made for a step of so many launches that the driver would make the caller wait. */
#ifndef RECURD_ENGINE_RUNTIME_STEP_COST_H
#define RECURD_ENGINE_RUNTIME_STEP_COST_H

#include "engine/compiler/program.h"

/* A larger step is launched plainly. Its graph would take tens of MiB, and its kernels are so many
 * that the GPU is kept busy anyway. */
#define MAX_GRAPH_NODES 4096

static inline bool can_replay(const struct program *program)
{
    /* A graph would grow with the number of micro-batches, and their launches are a small share. */
    return program->microbatches == 1 && uses_speedup(program->backend, FEATURE_REPLAY);
}

/* How many operations a step queues on a GPU. One without graphs counts its instructions. */
size_t estimate_nodes(const struct program *program);

static inline struct program_timing *timing_of(const struct program *program)
{
    return (struct program_timing *)&program->timing;
}

/* On the CPU. Before its first step, a guess that errs on the long side. */
uint64_t expected_microseconds(const struct program *program, enum extent extent);
/* By whichever thread has run the step. */
void note_microseconds(const struct program *program, enum extent extent, uint64_t microseconds);

/* Whether all other work can be left to wait for a whole step. */
bool is_brief(const struct program *program);
bool is_worth_a_thread(const struct program *program, enum extent extent);

#endif
