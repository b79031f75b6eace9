/* Random numbers whose distribution has parameters for each element. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/kernels/random.h"

static void sample(const struct task *task, int64_t first, int64_t end)
{
    float *const *o = task->operands;
    for (int64_t i = first; i < end; i++)
        o[0][i] = sampled_value(task->params->random, *(uint32_t *)o[1], (uint32_t)i, o[2][i],
                                o[3] ? o[3][i] : 0);
}

void run_sampling(const struct task *task)
{
    int64_t count = task->instruction->count;
    for_each_share(task, count, 32.0 * (double)count, sample);
}
