/* What execute.c calls: one function for each family of instructions, each in a file of its own. */
#ifndef RECURD_ENGINE_BACKEND_CPU_FAMILIES_H
#define RECURD_ENGINE_BACKEND_CPU_FAMILIES_H

#include "engine/backend/cpu/task.h"

#define run_elementwise FOR_ISA(run_elementwise)
#define run_fused FOR_ISA(run_fused)
#define reduce_line FOR_ISA(reduce_line)
#define run_pack FOR_ISA(run_pack)
#define run_movement FOR_ISA(run_movement)
#define run_along_axis FOR_ISA(run_along_axis)
#define run_on_integers FOR_ISA(run_on_integers)
#define run_product FOR_ISA(run_product)
#define product_scratch_floats FOR_ISA(product_scratch_floats)
#define run_ordering FOR_ISA(run_ordering)
#define run_fourier FOR_ISA(run_fourier)
#define fourier_scratch_floats FOR_ISA(fourier_scratch_floats)
#define run_sampling FOR_ISA(run_sampling)
#define run_update FOR_ISA(run_update)

void run_elementwise(const struct task *task);
void run_fused(const struct task *task);
void run_movement(const struct task *task);
void run_along_axis(const struct task *task);
/* As an instruction that reduces rows would, but for its scale. */
float reduce_line(int reduction, const float *x, ptrdiff_t length);
void run_on_integers(const struct task *task);
void run_product(const struct task *task);
void run_pack(const struct task *task);
size_t product_scratch_floats(const struct team *team, struct matmul_params p);
/* A sort needs a word of scratch space for each element. */
void run_ordering(const struct task *task);
void run_fourier(const struct task *task);
size_t fourier_scratch_floats(const struct team *team, struct fourier_params p);
void run_sampling(const struct task *task);
void run_update(const struct task *task);

#endif
