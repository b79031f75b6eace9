#include "engine/backend/cpu/convolution/convolution.h"

#include "engine/backend/cpu/convolution/passes.h"

void prepare_convolution(const struct team *team, struct instruction *instruction)
{
    const struct convolution_params *p = &instruction->params.kernel.convolution;
    size_t floats = 0;
    if (runs_in_place(p) && !rounds_convolution(instruction))
        floats = in_place_scratch_floats(p, count_shares(team, instruction));
    else if (!is_depthwise(p))
        floats = panel_scratch_floats(p, count_shares(team, instruction));
    else if (p->pass == PASS_KERNEL_GRADIENT)
        floats = slice_floats(p);
    instruction->scratch.bytes = floats * sizeof(float);
}

void run_convolution(const struct task *task)
{
    if (runs_in_place(&task->params->convolution) && !rounds_convolution(task->instruction))
        run_in_place(task);
    else if (is_depthwise(&task->params->convolution))
        run_per_channel(task);
    else
        run_in_panels(task);
}
