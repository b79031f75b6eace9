/* Vectors of logarithms, in which -infinity stands for 0. */
#ifndef RECURD_ENGINE_BACKEND_CPU_LOG_SPACE_H
#define RECURD_ENGINE_BACKEND_CPU_LOG_SPACE_H

#include "engine/backend/cpu/vector.h"

ALWAYS_INLINE vector in_all_lanes(float x)
{
    return x - (vector){0};
}

/* It passes over a NaN in x. */
ALWAYS_INLINE vector larger_lanes(vector x, vector so_far)
{
#ifdef __AVX512F__
    return _mm512_max_ps(x, so_far);
#else
    return choose(x > so_far, x, so_far);
#endif
}

/* exp(x) for x of at most 0. It is exactly 0 below the normal numbers. A NaN comes through. */
ALWAYS_INLINE vector exp_to_one(vector x)
{
    vector scale, rest = exp_parts(x, &scale);
    return choose(x < -87.0f, (vector){0}, scale * rest + scale);
}

#endif
