/* Kernels that combine many int32 elements. Each halts the step if a result does not fit. */
#include "engine/backend/kernels/integers.h"
#include "engine/backend/kernels/lines.h"

/* [outer, length, inner] -> [outer, inner]. A thread takes a short line, and a group a long one. */
KERNEL(integer_reduce)
{
    struct axis_params p = args.params.axis;
    GLOBAL int32_t *out = TENSOR(int32_t, 0), *x = TENSOR(int32_t, 1), *halt = TENSOR(int32_t, 2);
    LOCAL int64_t partial[GROUP_THREADS];
    int is_short = p.length <= GROUP_THREADS;
    FOR_EACH_ITEM(line, is_short ? args.count : 0) {
        int64_t result = reduce_integers(p, x + line_start((int32_t)line, p.length, p.inner), 0, 1);
        out[line] = narrowed(result, halt, args.halt_code, 0);
    }
    FOR_EACH_GROUP(line, is_short ? 0 : args.count) {
        int64_t start = line_start((int32_t)line, p.length, p.inner);
        FOR_EACH_THREAD(thread)
            partial[thread] = reduce_integers(p, x + start, thread, GROUP_THREADS);
        BARRIER();
        FOR_EACH_THREAD(thread) {
            if (thread == 0) {
                int64_t so_far = partial[0];
                for (int other = 1; other < GROUP_THREADS; other++)
                    so_far = integer_reduction_step(p.reduction, so_far, partial[other]);
                out[line] = narrowed(so_far, halt, args.halt_code, 0);
            }
        }
        BARRIER();
    }
}

/* out[outer, length, inner] | x[outer, length, inner], halt */
KERNEL(integer_scan)
{
    struct axis_params p = args.params.axis;
    FOR_EACH_ITEM(line, args.count) {
        int64_t start = line_start((int32_t)line, p.length, p.inner);
        scan_integers(p, TENSOR(int32_t, 0) + start, TENSOR(int32_t, 1) + start, TENSOR(int32_t, 2),
                      args.halt_code);
    }
}

/* out[n, rows, columns] | left[n, rows, depth], right[n, depth, columns], halt */
KERNEL(integer_matmul)
{
    GLOBAL int32_t *out = TENSOR(int32_t, 0), *halt = TENSOR(int32_t, 3);
    GLOBAL int32_t *left = TENSOR(int32_t, 1), *right = TENSOR(int32_t, 2);
    FOR_EACH_ITEM(i, args.count) {
        int64_t sum = integer_product(args.params.integer_matmul, left, right, (int32_t)i);
        out[i] = narrowed(sum, halt, args.halt_code, 0);
    }
}
