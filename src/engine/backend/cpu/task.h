/* One instruction on its way through the CPU, and how its work is divided among threads. */
#ifndef RECURD_ENGINE_BACKEND_CPU_TASK_H
#define RECURD_ENGINE_BACKEND_CPU_TASK_H

#include "base/util.h"
#include "engine/backend/cpu/isa.h"
#include "engine/backend/cpu/vector.h"

#include <stddef.h>

#include <string.h>

/* What reading and writing one element is worth, for deciding how many threads to use. */
#define OPERATIONS_PER_ELEMENT 16.0
/* Elementwise work is divided in runs of this length, so that an element is computed by the same
 * instructions whatever the number of threads. */
#define RUN_LENGTH ((int64_t)2048)

struct task {
    struct team *team;
    const struct instruction *instruction;
    const union kernel_params *params;
    float *const *operands; /* an absent one is NULL */
    float *scratch, *kept;
};

/* In a loop the other threads are awake, so far less work is worth sharing. */
static inline int task_shares(const struct task *task, int64_t items, double operations)
{
    return team_shares(task->team, items, task->instruction->loop ? 8 * operations : operations);
}

typedef void task_part(const struct task *task, int64_t first, int64_t end);

/* The bits of a float or of an int32. */
typedef uint32_t __attribute__((may_alias)) raw_word;

ALWAYS_INLINE void fill_words(raw_word *to, uint32_t bits, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++)
        to[i] = bits;
}

ALWAYS_INLINE void copy_words(raw_word *restrict to, const raw_word *from, ptrdiff_t stride,
                              ptrdiff_t count)
{
    if (stride == 0)
        fill_words(to, *from, count);
    else if (stride == 1 && count > LANES)
        memcpy(to, from, (size_t)count * sizeof *to);
    else
        for (ptrdiff_t i = 0; i < count; i++)
            to[i] = from[i * stride];
}

#define for_each_run FOR_ISA(for_each_run)
#define for_each_run_at_cost FOR_ISA(for_each_run_at_cost)
#define for_each_share FOR_ISA(for_each_share)
#define read_strided FOR_ISA(read_strided)

/* Calls `part` for each run of the instruction's elements. */
void for_each_run(const struct task *task, task_part *part);
/* The same, where an element is worth this many operations. */
void for_each_run_at_cost(const struct task *task, double operations, task_part *part);
/* Calls `part` once on each thread that is worth using. The items touch `elements` in all. */
void for_each_share(const struct task *task, int64_t items, double elements, task_part *part);

/* Copies what a strided input has for the output's elements from `first` up to `end`. */
void read_strided(const struct task *task, int input, int64_t first, int64_t end, void *to);

#endif
