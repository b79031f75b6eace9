/* The few words that differ between CUDA and host C, so that the kernels have one source.
 * Kernels keep to what OpenCL C 1.2 also has: no templates, no warp operations, no atomics. */
#ifndef RECURD_KERNELS_DIALECT_H
#define RECURD_KERNELS_DIALECT_H

#include <math.h>
#include <stdint.h>

/* Address space of tensors; neither dialect has to spell it. */
#define GLOBAL

/* A FOR_EACH_LANE body runs once in each lane of a work group. On the host it is a loop over the
 * lanes, so a value passes from one such body to the next only through memory. A BARRIER orders
 * a group's writes to tensors as well as those to LOCAL memory. */
#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
/* Left to copy functions and loop bodies, the GPU's compiler would take minutes. */
#define OUT_OF_LINE static __device__ __noinline__
#define ROLLED _Pragma("unroll 1")
#define ENTRY extern "C" __global__
#define LOCAL __shared__
#define GROUP_ID ((int64_t)blockIdx.x)
#define GROUP_COUNT ((int64_t)gridDim.x)
#define BARRIER() __syncthreads()
#define FOR_EACH_LANE(lane) for (int lane = threadIdx.x, once = 1; once; once = 0)
#else
#define INLINE static inline
#define OUT_OF_LINE INLINE
#define ROLLED
#define ENTRY static
#define LOCAL
/* Whoever runs kernels on the host defines GROUP_ID and GROUP_COUNT. */
#define BARRIER() ((void)0)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define FOR_EACH_LANE(lane) for (int lane = 0; (lane) < GROUP_LANES; (lane)++)
#endif

/* Both loops cover `count` whatever the number of groups launched. */
#define FOR_EACH_GROUP(group, count)                                                               \
    ROLLED for (int64_t group = GROUP_ID; (group) < (count); (group) += GROUP_COUNT)
#define FOR_EACH_ITEM(item, count)                                                                 \
    FOR_EACH_LANE(lane)                                                                            \
    ROLLED for (int64_t item = GROUP_ID * GROUP_LANES + lane; (item) < (count);                    \
                (item) += GROUP_COUNT * GROUP_LANES)

#endif
