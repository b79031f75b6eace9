#include "engine/backend/cpu/attention/attention.h"

void prepare_attention(const struct team *team, struct instruction *instruction)
{
    (void)team, (void)instruction;
}

void run_attention(const struct task *task)
{
    (void)task;
}
