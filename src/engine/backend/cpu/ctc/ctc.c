#include "engine/backend/cpu/ctc/ctc.h"

void prepare_ctc(const struct team *team, struct instruction *instruction)
{
    (void)team, (void)instruction;
}

void run_ctc(const struct task *task)
{
    (void)task;
}
