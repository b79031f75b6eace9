/* The functions of elements, each applied to a run of them. The output may be one of the inputs. */
#ifndef RECURD_ENGINE_BACKEND_CPU_FUNCTIONS_H
#define RECURD_ENGINE_BACKEND_CPU_FUNCTIONS_H

#include "engine/backend/cpu/isa.h"
#include "engine/backend/cpu/vector.h"

/* Element i is data[i & mask]. So a mask of 0 repeats one number, of which `data` then holds a
 * whole vector. */
struct run {
    const float *data;
    ptrdiff_t mask;
};

ALWAYS_INLINE struct run dense_run(const float *data)
{
    return (struct run){data, -1};
}

/* The number's bits are copied, so it may be an int32. */
ALWAYS_INLINE struct run repeated_run(float room[LANES], const float *number)
{
    int32_t bits;
    memcpy(&bits, number, sizeof bits);
    store(room, (vector)((vector_bits){0} + bits), LANES);
    return (struct run){room, 0};
}

#define map_to_float FOR_ISA(map_to_float)
#define map_unary FOR_ISA(map_unary)
#define map_derivative FOR_ISA(map_derivative)
#define map_binary FOR_ISA(map_binary)
#define map_where FOR_ISA(map_where)

/* Each takes its inputs in the order of its instruction's. */
void map_to_float(float *out, const struct run *in, ptrdiff_t count);
void map_unary(struct unary_params p, float *out, const struct run *in, ptrdiff_t count);
void map_derivative(struct unary_params p, float *out, const struct run *in, ptrdiff_t count);
void map_binary(int function, float *out, const struct run *in, ptrdiff_t count);
void map_where(float *out, const struct run *in, ptrdiff_t count);

#endif
