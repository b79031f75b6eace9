/* Instructions that combine many int32 elements. */
#include "engine/backend/kernels/integers.h"
#include "engine/backend/cpu/families.h"
#include "engine/backend/kernels/lines.h"

static void lines(const struct task *task, int64_t first, int64_t end)
{
    const struct axis_params p = task->params->axis;
    int32_t *out = (int32_t *)task->operands[0], *halt = (int32_t *)task->operands[2];
    const int32_t *x = (const int32_t *)task->operands[1];
    int32_t code = task->instruction->halt_code;
    for (int64_t line = first; line < end; line++) {
        int64_t start = line_start((int32_t)line, p.length, p.inner);
        if (task->instruction->kind == INSTRUCTION_INTEGER_CUMULATE)
            scan_integers(p, out + start, x + start, halt, code);
        else
            out[line] = narrowed(reduce_integers(p, x + start, 0, 1), halt, code, 0);
    }
}

static void products(const struct task *task, int64_t first, int64_t end)
{
    float *const *o = task->operands;
    for (int64_t i = first; i < end; i++) {
        int64_t sum = integer_product(task->params->integer_matmul, (const int32_t *)o[1],
                                      (const int32_t *)o[2], (int32_t)i);
        ((int32_t *)o[0])[i] = narrowed(sum, (int32_t *)o[3], task->instruction->halt_code, 0);
    }
}

void run_on_integers(const struct task *task)
{
    int64_t count = task->instruction->count;
    if (task->instruction->kind == INSTRUCTION_INTEGER_MATMUL)
        for_each_share(task, count, (double)count * task->params->integer_matmul.depth, products);
    else
        for_each_share(task, count, (double)count * task->params->axis.length, lines);
}
