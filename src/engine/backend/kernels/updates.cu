/* Kernels that write variables, or the flag that stops them. */
#include "engine/backend/kernels/halt.h"
#include "engine/backend/kernels/optimizer.h"
#include "engine/backend/kernels/scalar.h"

/* halt | x[count] */
KERNEL(check_finite)
{
    GLOBAL float *x = TENSOR(float, 1);
    FOR_EACH_ITEM(i, args.count)
        if (!(fabsf(x[i]) < args.params.magnitude_limit))
            set_halt(TENSOR(int32_t, 0), HALT_NOT_FINITE, 0);
}

INLINE GLOBAL float *slot_at(GLOBAL float *slot, int64_t at)
{
    return slot ? slot + at : slot;
}

/* weight[count] and three optional slots like it | gradient[count], halt, rate[], iterations?[] */
KERNEL(optimize)
{
    if (*TENSOR(int32_t, 5))
        return;
    struct optimizer_params p = args.params.optimizer;
    float rate = *TENSOR(float, 6), corrected = corrected_rate(p, rate, TENSOR(uint32_t, 7));
    FOR_EACH_ITEM(i, args.count)
        optimize_element(p, rate, corrected, TENSOR(float, 4)[i], TENSOR(float, 0) + i,
                         slot_at(TENSOR(float, 1), i), slot_at(TENSOR(float, 2), i),
                         slot_at(TENSOR(float, 3), i));
}

/* The same for several weights at once: see struct tensor_group. */
KERNEL(optimize_group)
{
    if (*TENSOR(int32_t, 5))
        return;
    struct optimizer_params p = args.params.optimizer;
    float rate = *TENSOR(float, 6), corrected = corrected_rate(p, rate, TENSOR(uint32_t, 7));
    FOR_EACH_ITEM(i, args.count) {
        int which = 0;
        while (i >= args.table.group.ends[which])
            which++;
        int64_t at = i - (which > 0 ? args.table.group.ends[which - 1] : 0);
        optimize_element(p, rate, corrected,
                         TENSOR(float, 4)[at + args.table.group.shifts[which][4]],
                         TENSOR(float, 0) + at + args.table.group.shifts[which][0],
                         slot_at(TENSOR(float, 1), at + args.table.group.shifts[which][1]),
                         slot_at(TENSOR(float, 2), at + args.table.group.shifts[which][2]),
                         slot_at(TENSOR(float, 3), at + args.table.group.shifts[which][3]));
    }
}

/* Also the plain copy, which has no halt flag.
 * to[count] | halt?, from[count] */
KERNEL(assign)
{
    GLOBAL int32_t *halted = TENSOR(int32_t, 1);
    if (halted && *halted)
        return;
    GLOBAL uint32_t *to = TENSOR(uint32_t, 0), *from = TENSOR(uint32_t, 2);
    FOR_EACH_ITEM(i, args.count)
        to[i] = from[i];
}

#define COPY_PAIR(pair, to, from)                                                                  \
    FOR_EACH_ITEM(i, args.table.counts[pair])                                                      \
    TENSOR(uint32_t, to)[i] = TENSOR(uint32_t, from)[i]

/* Up to eight pairs of to[counts[pair]] and from[counts[pair]]. */
KERNEL(copy_several)
{
    COPY_PAIR(0, 0, 1);
    COPY_PAIR(1, 2, 3);
    COPY_PAIR(2, 4, 5);
    COPY_PAIR(3, 6, 7);
    COPY_PAIR(4, 8, 9);
    COPY_PAIR(5, 10, 11);
    COPY_PAIR(6, 12, 13);
    COPY_PAIR(7, 14, 15);
}

/* counter[] | halt */
KERNEL(increment)
{
    FOR_EACH_ITEM(i, args.count)
        TENSOR(uint32_t, 0)[i] += *TENSOR(int32_t, 1) ? 0u : 1u;
}

/* totals[2, count] | halt, x[count] */
KERNEL(accumulate)
{
    if (*TENSOR(int32_t, 1))
        return;
    GLOBAL float *totals = TENSOR(float, 0), *x = TENSOR(float, 2);
    FOR_EACH_ITEM(i, args.count)
        add_compensated(totals + i, totals + args.count + i, x[i]);
}
