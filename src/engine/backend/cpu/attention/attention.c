/* Divides attention among the threads. */
#include "engine/backend/cpu/attention/attention.h"

#include "engine/backend/cpu/attention/panel.h"

/* What a score's exponential is worth, beside its products. */
#define OPERATIONS_PER_SCORE 32.0

static int64_t count_items(const struct instruction *instruction)
{
    const struct attention_params *p = &instruction->params.kernel.attention;
    if (p->pass == ATTENTION_FORWARD)
        return (int64_t)p->batch * p->heads * DIVIDE_UP(p->queries, PANEL_WIDTH);
    struct gradient_items items = gradient_items(p, instruction->operands[ATTENTION_DBIAS] != NULL);
    return items.samples * items.key_heads;
}

static int count_shares(const struct team *team, const struct instruction *instruction)
{
    const struct attention_params *p = &instruction->params.kernel.attention;
    double scores = (double)p->batch * p->heads * p->queries * p->keys;
    return team_shares(team, count_items(instruction),
                       scores * (2.0 * p->width + 2.0 * p->value_width + OPERATIONS_PER_SCORE));
}

void prepare_attention(const struct team *team, struct instruction *instruction)
{
    struct panel panel = {.p = &instruction->params.kernel.attention};
    instruction->scratch.bytes =
        (size_t)count_shares(team, instruction) * lay_out_panel(&panel, NULL) * sizeof(float);
}

static void run_share(const void *context, struct share share)
{
    const struct task *task = context;
    struct panel panel = {.p = &task->params->attention, .operands = task->operands};
    lay_out_panel(&panel, task->scratch + (size_t)share.index * lay_out_panel(&panel, NULL));
    (panel.p->pass == ATTENTION_FORWARD ? attend : attend_backward)(&panel, share);
}

void run_attention(const struct task *task)
{
    const struct instruction *instruction = task->instruction;
    if (task->operands[ATTENTION_DBIAS])
        memset(task->operands[ATTENTION_DBIAS], 0,
               shape_bytes(instruction->operands[ATTENTION_DBIAS]->shape));
    team_run(task->team, count_shares(task->team, instruction), count_items(instruction), run_share,
             task);
}
