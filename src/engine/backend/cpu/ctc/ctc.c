/* Divides the samples of CTC among the threads. */
#include "engine/backend/cpu/ctc/ctc.h"

#include "engine/backend/cpu/ctc/loss.h"
#include "engine/backend/kernels/ctc_decoding.h"

/* What one state, class or prefix is worth at one step. */
#define OPERATIONS_PER_STATE 100.0

/* The check has one thread, so that it reports the first sample at fault. */
static int count_shares(const struct team *team, const struct ctc_params *p)
{
    if (p->pass == CTC_CHECK || p->pass == CTC_GREEDY)
        return 1;
    double states = (double)p->classes + p->beam_width + (double)ctc_most_states(p);
    return team_shares(team, p->batch, OPERATIONS_PER_STATE * states * p->steps * p->batch);
}

static size_t floats_per_share(const struct instruction *instruction)
{
    const struct ctc_params *p = &instruction->params.kernel.ctc;
    size_t floats = 0;
    if (p->pass == CTC_LOSS)
        floats = ctc_loss_scratch_floats(p, instruction->operands[CTC_DERIVATIVES] != NULL);
    else if (p->pass == CTC_BEAM)
        floats = (size_t)ctc_search_bytes(p) / sizeof(float);
    return ROUND_UP(floats, (size_t)CACHE_LINE_FLOATS);
}

void prepare_ctc(const struct team *team, struct instruction *instruction)
{
    instruction->scratch.bytes = (size_t)count_shares(team, &instruction->params.kernel.ctc) *
                                 floats_per_share(instruction) * sizeof(float);
}

static void run_share(const void *context, struct share share)
{
    const struct task *task = context;
    const struct ctc_params *p = &task->params->ctc;
    float *const *o = task->operands;
    size_t floats = floats_per_share(task->instruction);
    float *scratch = task->scratch;
    if (floats > 0)
        scratch += (size_t)share.index * floats;
    for (int64_t sample = share.first; sample < share.end; sample++) {
        if (p->pass == CTC_CHECK)
            ((struct ctc_sizes *)o[0])[sample] = ctc_check_sample(
                p, sample, (const int32_t *)o[1], (const int32_t *)o[2], (const int32_t *)o[3],
                (int32_t *)o[4], task->instruction->halt_code);
        else if (p->pass == CTC_LOSS)
            compute_ctc_loss(task, sample, scratch);
        else
            ctc_decode_sample(p, sample, (int32_t *)o[CTC_PATHS], o[CTC_PATH_SCORES], o[CTC_SCORES],
                              (const struct ctc_sizes *)o[CTC_SIZES],
                              (const int32_t *)o[CTC_LABELS], (char *)scratch);
    }
}

void run_ctc(const struct task *task)
{
    const struct ctc_params *p = &task->params->ctc;
    team_run(task->team, count_shares(task->team, p), p->batch, run_share, task);
}
