#include "engine/backend/cpu/convolution/convolution.h"

void prepare_convolution(const struct team *team, struct instruction *instruction)
{
    (void)team, (void)instruction;
}

void run_convolution(const struct task *task)
{
    (void)task;
}
