/* One instruction on its way through the CPU, and the functions that execute each kind. */
#ifndef RECURD_ENGINE_BACKEND_CPU_TASK_H
#define RECURD_ENGINE_BACKEND_CPU_TASK_H

#include "base/util.h"
#include "engine/backend/cpu/isa.h"

#include <stddef.h>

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
    float *scratch;
};

typedef void task_part(const struct task *task, int64_t first, int64_t end);

#define for_each_run FOR_ISA(for_each_run)
#define for_each_share FOR_ISA(for_each_share)
#define read_strided FOR_ISA(read_strided)
#define run_elementwise FOR_ISA(run_elementwise)
#define run_movement FOR_ISA(run_movement)
#define run_along_axis FOR_ISA(run_along_axis)
#define run_on_integers FOR_ISA(run_on_integers)
#define run_product FOR_ISA(run_product)
#define product_scratch_floats FOR_ISA(product_scratch_floats)
#define run_update FOR_ISA(run_update)

/* Calls `part` for each run of the instruction's elements. */
void for_each_run(const struct task *task, task_part *part);
/* Calls `part` once on each thread that is worth using. The items touch `elements` in all. */
void for_each_share(const struct task *task, int64_t items, double elements, task_part *part);

/* Copies what a strided input has for the output's elements from `first` up to `end`. */
void read_strided(const struct task *task, int input, int64_t first, int64_t end, void *to);

void run_elementwise(const struct task *task);
void run_movement(const struct task *task);
void run_along_axis(const struct task *task);
void run_on_integers(const struct task *task);
void run_product(const struct task *task);
size_t product_scratch_floats(const struct team *team, struct matmul_params p);
void run_update(const struct task *task);

#endif
