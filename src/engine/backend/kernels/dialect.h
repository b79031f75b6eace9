/* The few words that differ between CUDA, OpenCL C 1.2 and host C, so that the kernels have one
 * source. They use no templates, no warp operations and no atomic arithmetic. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_DIALECT_H
#define RECURD_ENGINE_BACKEND_KERNELS_DIALECT_H

#include "engine/backend/kernels/numbers.h"

/* A FOR_EACH_THREAD body runs once in each thread of a work group. On the host it is a loop over
 * the threads, so a value passes from one such body to the next only through memory. A BARRIER
 * orders a group's writes to tensors as well as those to LOCAL memory.
 *
 * A pointer says what it points to: GLOBAL for a tensor, IN_LOCAL for what was declared LOCAL.
 * SET_FLAG is for a word to which several threads may write the same value at once.
 * CLAIM_FLAG sets a word only if it is 0, and is true in the one thread that has set it.
 *
 * A PRIVATE variable lasts from one body to the next, and PRIVATE_OF points to a thread's own.
 * FEW_REGISTERS lets four groups of a kernel share a multiprocessor.
 *
 * OpenCL lacks the rest. ENTRY_WITH_THREADS is for a kernel whose groups have another size, and
 * FOR_ALL_THREADS is its FOR_EACH_THREAD. FOR_THREADS is for the first `count` threads.
 * QUICK_DIVIDE may err by 2 in the last place. The launch gives the size of DYNAMIC_LOCAL memory.
 */
#if defined(__OPENCL_VERSION__)
#define INLINE static inline
#define OUT_OF_LINE static
#define ROLLED _Pragma("unroll 1")
#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP_THREADS, 1, 1)))
#define GLOBAL __global
#define LOCAL __local
#define IN_LOCAL __local
#define FEW_REGISTERS
#define GROUP_ID ((int64_t)get_group_id(0))
#define GROUP_COUNT ((int64_t)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SET_FLAG(flag, value) atomic_xchg(flag, value)
#define CLAIM_FLAG(flag, value) (atomic_cmpxchg(flag, 0, value) == 0)
#define FOR_EACH_THREAD(thread) for (int thread = (int)get_local_id(0), once = 1; once; once = 0)
#elif defined(__CUDACC__)
#define INLINE static __device__ __forceinline__
/* Left to copy functions and loop bodies, the GPU's compiler would take minutes. */
#define OUT_OF_LINE static __device__ __noinline__
#define ROLLED _Pragma("unroll 1")
#define ENTRY extern "C" __global__
#define GLOBAL
#define LOCAL __shared__
#define IN_LOCAL
#define GROUP_ID ((int64_t)blockIdx.x)
#define GROUP_COUNT ((int64_t)gridDim.x)
#define BARRIER() __syncthreads()
#define SET_FLAG(flag, value) atomicExch(flag, value)
#define CLAIM_FLAG(flag, value) (atomicCAS(flag, 0, value) == 0)
#define FOR_EACH_THREAD(thread) for (int thread = threadIdx.x, once = 1; once; once = 0)
#define ENTRY_WITH_THREADS(count) ENTRY __launch_bounds__(count)
#define FEW_REGISTERS __launch_bounds__(GROUP_THREADS, 4)
#define FOR_THREADS(thread, count)                                                                 \
    FOR_EACH_THREAD(thread)                                                                        \
        if (thread < (count))
#define FOR_ALL_THREADS(thread, count) FOR_EACH_THREAD(thread)
#define QUICK_DIVIDE __fdividef
#define DYNAMIC_LOCAL(type, name, count) extern __shared__ type name[]
#else
#define INLINE static inline
#define OUT_OF_LINE INLINE
#define ROLLED
#define ENTRY static
#define GLOBAL
#define LOCAL
#define IN_LOCAL
/* Whoever runs kernels on the host defines GROUP_ID and GROUP_COUNT. */
#define BARRIER() ((void)0)
#define SET_FLAG(flag, value) (*(flag) = (value))
#define CLAIM_FLAG(flag, value) __sync_bool_compare_and_swap(flag, 0, value)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define FOR_EACH_THREAD(thread) for (int thread = 0; (thread) < GROUP_THREADS; (thread)++)
#define ENTRY_WITH_THREADS(count) ENTRY
#define FEW_REGISTERS
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define FOR_THREADS(thread, count) for (int thread = 0; (thread) < (count); (thread)++)
#define FOR_ALL_THREADS FOR_THREADS
#define QUICK_DIVIDE(x, y) ((x) / (y))
#define DYNAMIC_LOCAL(type, name, count) type name[count]
#define UNROLLED
#define PRIVATE(type, name, threads) type name[threads]
#define PRIVATE_OF(name, thread) (&(name)[thread])
#endif

#if defined(__OPENCL_VERSION__) || defined(__CUDACC__)
#define UNROLLED _Pragma("unroll")
#define PRIVATE(type, name, threads) type name[1]
#define PRIVATE_OF(name, thread) ((name) + 0 * (thread))
#endif
#define QUAD_ALIGNED __attribute__((aligned(16)))

/* Both loops cover `count` whatever the number of groups launched. */
#define FOR_EACH_GROUP(group, count)                                                               \
    ROLLED for (int64_t group = GROUP_ID; (group) < (count); (group) += GROUP_COUNT)
#define FOR_EACH_ITEM(item, count)                                                                 \
    FOR_EACH_THREAD(thread)                                                                        \
    ROLLED for (int64_t item = GROUP_ID * GROUP_THREADS + thread; (item) < (count);                \
                (item) += GROUP_COUNT * GROUP_THREADS)

#endif
