/* Instructions that write variables, or the flag that stops them. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/vector.h"
#include "engine/backend/kernels/halt.h"
#include "engine/backend/kernels/optimizer.h"
#include "engine/backend/kernels/scalar.h"

/* An update takes a root and a quotient. Its gradient's check is divided in the same way, so that
 * each thread finds its part of the gradient in its own cache. */
#define OPERATIONS_PER_UPDATE 40.0

static void check_finite(const struct task *task, int64_t first, int64_t end)
{
    const float *x = task->operands[1], limit = task->params->magnitude_limit;
    int32_t found = 0;
    for (int64_t i = first; i < end; i++)
        found |= !(fabsf(x[i]) < limit);
    if (found)
        set_halt((int32_t *)task->operands[0], HALT_NOT_FINITE, 0);
}

/* Adam is asked in blocks of this many elements whether it has anything to do. */
#define IDLE_BLOCK 32
#define MIN_SKIPPING_ELEMENTS ((int64_t)256 * 1024)

/* With no gradient and no moments, Adam leaves a weight as it is. That is so for the rows of an
 * embedding that no batch has named, which are then neither read nor written. */
ALWAYS_INLINE bool is_idle(const float *gradient, const float *mean, const float *variance)
{
    const raw_word *g = (const raw_word *)gradient, *m = (const raw_word *)mean,
                   *v = (const raw_word *)variance;
    uint32_t bits = 0;
    if (*v)
        return false;
    for (int i = 0; i < IDLE_BLOCK; i++)
        bits |= g[i] | m[i] | v[i];
    return !bits;
}

/* With a constant rule the loop has no branch, and can be vectorised. */
ALWAYS_INLINE void optimize_by(const int rule, const struct task *task, int64_t first, int64_t end)
{
    struct optimizer_params p = task->params->optimizer;
    p.rule = rule;
    float *const *o = task->operands, *weight = o[OPTIMIZER_WEIGHT], *slots[3];
    const float *gradient = o[OPTIMIZER_GRADIENT], rate = *o[OPTIMIZER_RATE];
    float corrected = corrected_rate(p, rate, (uint32_t *)o[OPTIMIZER_ITERATIONS]);
    p.epsilon = corrected_epsilon(p, (uint32_t *)o[OPTIMIZER_ITERATIONS]);
    /* The weight stands in for a slot that the rule lacks, and so never touches. */
    for (int i = 0; i < 3; i++)
        slots[i] = o[OPTIMIZER_FIRST + i] ? o[OPTIMIZER_FIRST + i] : weight;
    bool skips = rule == (RULE_ADAM | RULE_MOMENTUM) && p.weight_decay == 0 &&
                 task->instruction->count >= MIN_SKIPPING_ELEMENTS;
    for (; skips && first + IDLE_BLOCK <= end; first += IDLE_BLOCK) {
        if (is_idle(gradient + first, slots[0] + first, slots[1] + first))
            continue;
#pragma GCC ivdep
        for (int64_t i = first; i < first + IDLE_BLOCK; i++)
            optimize_element(p, rate, corrected, gradient[i], weight + i, slots[0] + i,
                             slots[1] + i, slots[2] + i);
    }
#pragma GCC ivdep
    for (int64_t i = first; i < end; i++)
        optimize_element(p, rate, corrected, gradient[i], weight + i, slots[0] + i, slots[1] + i,
                         slots[2] + i);
}

#define RULE_CASE(rule)                                                                            \
    case rule:                                                                                     \
        optimize_by(rule, task, first, end);                                                       \
        break

static void optimize(const struct task *task, int64_t first, int64_t end)
{
    switch (task->params->optimizer.rule) {
        RULE_CASE(RULE_ADAM | RULE_MOMENTUM);
        RULE_CASE(RULE_ADAM | RULE_MOMENTUM | RULE_VARIANT);
        RULE_CASE(RULE_RMSPROP);
        RULE_CASE(RULE_RMSPROP | RULE_VARIANT);
        RULE_CASE(RULE_RMSPROP | RULE_MOMENTUM);
        RULE_CASE(RULE_RMSPROP | RULE_MOMENTUM | RULE_VARIANT);
        RULE_CASE(RULE_MOMENTUM);
        RULE_CASE(RULE_MOMENTUM | RULE_VARIANT);
    default:
        optimize_by(0, task, first, end);
    }
}

static void assign(const struct task *task, int64_t first, int64_t end)
{
    memcpy(task->operands[0] + first, task->operands[2] + first,
           (size_t)(end - first) * ELEMENT_BYTES);
}

static void accumulate(const struct task *task, int64_t first, int64_t end)
{
    float *restrict sums = task->operands[0], *restrict excesses = sums + task->instruction->count;
    const float *x = task->operands[2];
    for (int64_t i = first; i < end; i++)
        add_compensated(sums + i, excesses + i, x[i]);
}

void run_update(const struct task *task)
{
    enum instruction_kind kind = task->instruction->kind;
    if (kind == INSTRUCTION_CHECK_FINITE) {
        for_each_run_at_cost(task, OPERATIONS_PER_UPDATE, check_finite);
        return;
    }
    const float *halt = task->operands[kind == INSTRUCTION_OPTIMIZE ? OPTIMIZER_HALT : 1];
    if (halt && *(const int32_t *)halt)
        return;
    if (kind == INSTRUCTION_INCREMENT)
        ++*(uint32_t *)task->operands[0];
    else if (kind == INSTRUCTION_OPTIMIZE)
        for_each_run_at_cost(task, OPERATIONS_PER_UPDATE, optimize);
    else
        for_each_run(task, kind == INSTRUCTION_ASSIGN ? assign : accumulate);
}
