/* Kernels that write variables, or the flag that stops them. */
#include "engine/backend/kernels/halt.h"
#include "engine/backend/kernels/optimizer.h"
#include "engine/backend/kernels/scalar.h"

/* The groups take the tensors of a list in turn. This gives the number of a group's tensor, and the
 * group's first element in it. */
INLINE int find_listed(const struct tensor_list *list, int64_t group, int64_t *first)
{
    int which = 1;
    for (*first = group * LISTED_PER_GROUP; *first >= list->counts[which]; which++)
        *first -= ((int64_t)list->counts[which] + LISTED_PER_GROUP - 1) / LISTED_PER_GROUP *
                  LISTED_PER_GROUP;
    return which;
}

/* `count` is the number of groups, here and for assign.
 * halt | a list of tensors */
KERNEL(check_finite)
{
    FOR_EACH_GROUP(group, args.count) {
        int64_t first;
        int which = find_listed(&args.table.list, group, &first);
        GLOBAL float *x = CHOSEN_TENSOR(float);
        FOR_EACH_THREAD(thread) {
            int is_sound = 1;
            UNROLLED
            for (int i = 0; i < LISTED_PER_GROUP; i += GROUP_THREADS) {
                int64_t at = first + i + thread;
                float value = at < args.table.list.counts[which] ? x[at] : 0.0f;
                is_sound &= fabsf(value) < args.table.list.limits[which];
            }
            if (!is_sound)
                set_halt(TENSOR(int32_t, 0), HALT_NOT_FINITE, 0);
        }
    }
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
    p.epsilon = corrected_epsilon(p, TENSOR(uint32_t, 7));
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
    p.epsilon = corrected_epsilon(p, TENSOR(uint32_t, 7));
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

#ifndef __OPENCL_VERSION__
/* The same again, with two more tensors: a library's weight space, which gets each new weight too,
 * and optionally its space of gradients. Those are then copied to `gradient`, even after a halt. */
KERNEL(optimize_kept)
{
    struct optimizer_params p = args.params.optimizer;
    float rate = *TENSOR(float, 6), corrected = corrected_rate(p, rate, TENSOR(uint32_t, 7));
    p.epsilon = corrected_epsilon(p, TENSOR(uint32_t, 7));
    GLOBAL float *space = TENSOR(float, 8), *gradient_space = TENSOR(float, 9);
    int32_t is_halted = *TENSOR(int32_t, 5);
    FOR_EACH_ITEM(i, args.count) {
        int which = 0;
        while (i >= args.table.kept.ends[which])
            which++;
        int32_t own = (int32_t)i - (which > 0 ? args.table.kept.ends[which - 1] : 0);
        int32_t units = args.table.kept.places[which].units;
        int32_t blocks = args.table.kept.places[which].blocks, block = own / units % blocks;
        int32_t place = args.table.kept.places[which].starts[block] +
                        own % units * args.table.kept.places[which].rows + own / units / blocks;
        int64_t at = own;
        GLOBAL float *weight = TENSOR(float, 0) + at + args.table.kept.shifts[which][0];
        GLOBAL float *gradient = TENSOR(float, 4) + at + args.table.kept.shifts[which][4];
        if (gradient_space)
            *gradient = gradient_space[place];
        if (is_halted)
            continue;
        optimize_element(p, rate, corrected, *gradient, weight,
                         slot_at(TENSOR(float, 1), at + args.table.kept.shifts[which][1]),
                         slot_at(TENSOR(float, 2), at + args.table.kept.shifts[which][2]),
                         slot_at(TENSOR(float, 3), at + args.table.kept.shifts[which][3]));
        space[place] = *weight;
    }
}
#endif

/* Also the plain copy, which has no halt flag. Without a `from`, `to` is a counter.
 * halt? | a list of pairs: to, from? */
KERNEL(assign)
{
    GLOBAL int32_t *halted = TENSOR(int32_t, 0);
    if (halted && *halted)
        return;
    FOR_EACH_GROUP(group, args.count) {
        int64_t first;
        int which = find_listed(&args.table.list, group, &first);
        int64_t count = args.table.list.counts[which];
        GLOBAL uint32_t *to = CHOSEN_TENSOR(uint32_t);
        which++;
        GLOBAL uint32_t *from = CHOSEN_TENSOR(uint32_t), *source = from ? from : to;
        FOR_EACH_THREAD(thread) {
            uint32_t values[LISTED_PER_GROUP / GROUP_THREADS];
            int64_t at = first + thread;
            UNROLLED
            for (int i = 0; i < LISTED_PER_GROUP; i += GROUP_THREADS)
                values[i / GROUP_THREADS] = at + i < count ? source[at + i] : 0u;
            UNROLLED
            for (int i = 0; i < LISTED_PER_GROUP; i += GROUP_THREADS)
                if (at + i < count)
                    to[at + i] = values[i / GROUP_THREADS] + (from ? 0u : 1u);
        }
    }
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
