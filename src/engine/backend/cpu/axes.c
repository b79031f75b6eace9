/* Instructions that work along an axis. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/matmul.h"
#include "engine/backend/kernels/lines.h"

/* Longer sums down columns go to sum_rows, which keeps them accurate and divides the columns. */
#define LONGEST_PLAIN_SUM 256
#define CHAINS 8

/* In several chains, which the compiler makes one vector. */
ALWAYS_INLINE double sum_of(const float *x, ptrdiff_t length, const bool of_squares)
{
    double chains[CHAINS] = {0}, sum = 0;
    ptrdiff_t i = 0;
    for (; i + CHAINS <= length; i += CHAINS)
        for (int k = 0; k < CHAINS; k++)
            chains[k] += of_squares ? x[i + k] * x[i + k] : x[i + k];
    for (int k = 0; k < CHAINS && length >= CHAINS; k++)
        sum += chains[k];
    for (; i < length; i++)
        // NOLINTNEXTLINE(clang-analyzer-core.*): it loses ALONG_ROW
        sum += of_squares ? x[i] * x[i] : x[i];
    return sum;
}

ALWAYS_INLINE void reduce_columns(const int reduction, float *restrict out, const float *x,
                                  ptrdiff_t length, ptrdiff_t inner)
{
    for (ptrdiff_t i = 0; i < inner; i++)
        out[i] = x[i];
    for (ptrdiff_t row = 1; row < length; row++)
        for (ptrdiff_t i = 0; i < inner; i++)
            out[i] = reduction_step(reduction, out[i], x[row * inner + i]);
}

ALWAYS_INLINE float reduce_row(const int reduction, const float *x, ptrdiff_t length)
{
    if (reduction == REDUCE_SUM || reduction == REDUCE_SQUARES)
        return (float)sum_of(x, length, reduction == REDUCE_SQUARES);
    float chains[CHAINS], so_far = reduction_start(reduction);
    ptrdiff_t rows = length / CHAINS;
    if (rows > 0)
        reduce_columns(reduction, chains, x, rows, CHAINS);
    for (int k = 0; k < CHAINS && rows > 0; k++)
        so_far = reduction_step(reduction, so_far, chains[k]);
    for (ptrdiff_t i = rows * CHAINS; i < length; i++)
        so_far = reduction_step(reduction, so_far, x[i]);
    return so_far;
}

float reduce_line(int reduction, const float *x, ptrdiff_t length)
{
    switch (reduction) {
    case REDUCE_SUM:
        return reduce_row(REDUCE_SUM, x, length);
    case REDUCE_MAX:
        return reduce_row(REDUCE_MAX, x, length);
    default:
        return reduce_row(reduction, x, length);
    }
}

ALWAYS_INLINE void reduce_with(const int reduction, const struct task *task, int64_t first,
                               int64_t end)
{
    const struct axis_params p = task->params->axis;
    float *out = task->operands[0];
    for (ptrdiff_t outer = first; outer < end; outer++) {
        const float *x = task->operands[1] + outer * p.length * p.inner;
        if (p.inner == 1)
            out[outer] = reduce_row(reduction, x, p.length);
        else
            reduce_columns(reduction, out + outer * p.inner, x, p.length, p.inner);
    }
    for (ptrdiff_t i = first * p.inner; i < end * p.inner; i++)
        out[i] *= p.scale;
}

static void reduce_part(const struct task *task, int64_t first, int64_t end)
{
    switch (task->params->axis.reduction) {
    case REDUCE_SUM:
        reduce_with(REDUCE_SUM, task, first, end);
        break;
    case REDUCE_PRODUCT:
        reduce_with(REDUCE_PRODUCT, task, first, end);
        break;
    case REDUCE_SQUARES:
        reduce_with(REDUCE_SQUARES, task, first, end);
        break;
    case REDUCE_MAX:
        reduce_with(REDUCE_MAX, task, first, end);
        break;
    default:
        reduce_with(REDUCE_MIN, task, first, end);
    }
}

static void reduce(const struct task *task, double elements)
{
    const struct axis_params p = task->params->axis;
    if (p.reduction != REDUCE_SUM || p.inner == 1 || p.length <= LONGEST_PLAIN_SUM) {
        for_each_share(task, p.outer, elements, reduce_part);
        return;
    }
    float *out = task->operands[0];
    for (ptrdiff_t outer = 0; outer < p.outer; outer++) {
        struct matrix x = {task->operands[1] + outer * p.length * p.inner, p.inner, 1};
        sum_rows(task->team, out + outer * p.inner, x, p.length, p.inner);
    }
    for (ptrdiff_t i = 0; i < (ptrdiff_t)p.outer * p.inner; i++)
        out[i] *= p.scale;
}

static void lines(const struct task *task, int64_t first, int64_t end)
{
    const struct axis_params p = task->params->axis;
    float *out = task->operands[0], *x = task->operands[1];
    ptrdiff_t column = first % p.inner, start = line_start((int32_t)first, p.length, p.inner);
    for (ptrdiff_t line = first; line < end; line++, start++) {
        if (task->instruction->kind == INSTRUCTION_CUMULATE)
            scan_line(p, out + start, x + start);
        else
            ((int32_t *)out)[line] = extreme_of_line(p, x + start);
        if (++column == p.inner) {
            column = 0;
            start += (ptrdiff_t)(p.length - 1) * p.inner;
        }
    }
}

ALWAYS_INLINE void add_above(vector *sums, const float *x, const float *weights, float threshold,
                             ptrdiff_t at, ptrdiff_t count)
{
    *sums += choose(load(x + at, count) > threshold, load(weights + at, count), (vector){0});
}

static void sum_above(const struct task *task, int64_t first, int64_t end)
{
    float *const *o = task->operands;
    ptrdiff_t terms = task->params->terms;
    for (ptrdiff_t which = first; which < end; which++) {
        double total = 0;
        for (ptrdiff_t at = 0; at < terms; at += RUN_LENGTH) {
            vector sums = {0};
            ALONG_ROW(LESSER(RUN_LENGTH, terms - at), add_above, &sums, o[1] + at, o[2] + at,
                      o[3][which]);
            for (ptrdiff_t lane = 0; lane < LANES; lane++)
                total += sums[lane];
        }
        o[0][which] = (float)total;
    }
}

/* exp_parts stops short of 0, which a masked class must reach. */
ALWAYS_INLINE void exponentiate(float *y, const float *x, float largest, ptrdiff_t at,
                                ptrdiff_t count)
{
    vector gap = load(x + at, count) - largest, scale, rest = exp_parts(gap, &scale);
    store(y + at, choose(gap < -87.0f, (vector){0}, scale * rest + scale), count);
}

/* Writes the softmax to `y` unless that is NULL, and returns the log of its denominator, counted
 * from the row's largest element. */
static float softmax_row(float *y, const float *x, ptrdiff_t width, float largest)
{
    float room[RUN_LENGTH];
    double sum = 0;
    for (ptrdiff_t at = 0; at < width; at += RUN_LENGTH) {
        float *terms = y ? y + at : room;
        ptrdiff_t count = LESSER(RUN_LENGTH, width - at);
        ALONG_ROW(count, exponentiate, terms, x + at, largest);
        sum += sum_of(terms, count, false);
    }
    for (ptrdiff_t i = 0; y && i < width; i++)
        y[i] /= (float)sum;
    return logf((float)sum);
}

static float crossentropy_row(struct row_params p, float *derivatives, const float *x,
                              const float *targets, ptrdiff_t row)
{
    float largest = reduce_row(REDUCE_MAX, x, p.width), loss = 0, total = 0;
    float log_sum = softmax_row(derivatives, x, p.width, largest);
    if (p.sparse) {
        int32_t label = ((const int32_t *)targets)[row];
        if (label < 0 || label >= p.width)
            return NAN;
        if (derivatives)
            derivatives[label] -= 1;
        return log_sum - (x[label] - largest);
    }
    targets += row * p.width;
    for (int32_t i = 0; i < p.width; i++) {
        loss += crossentropy_term(targets[i], log_sum - (x[i] - largest));
        total += targets[i];
    }
    for (int32_t i = 0; derivatives && i < p.width; i++)
        derivatives[i] = derivatives[i] * total - targets[i];
    return loss;
}

static void normalise_row(struct row_params p, float *y, const float *x)
{
    float largest = reduce_row(REDUCE_MAX, x, p.width);
    float log_sum = softmax_row(p.logarithm ? NULL : y, x, p.width, largest);
    for (int32_t i = 0; p.logarithm && i < p.width; i++)
        y[i] = x[i] - largest - log_sum;
}

static void rows(const struct task *task, int64_t first, int64_t end)
{
    struct row_params p = task->params->row;
    float *const *o = task->operands;
    for (ptrdiff_t row = first; row < end; row++) {
        ptrdiff_t at = row * p.width;
        if (task->instruction->kind == INSTRUCTION_TOP_K) {
            top_of_row(p, (int32_t *)o[0] + row * p.k, o[1] + at);
        } else if (task->instruction->kind == INSTRUCTION_SOFTMAX) {
            normalise_row(p, o[0] + at, o[1] + at);
        } else {
            float loss = crossentropy_row(p, o[1] ? o[1] + at : NULL, o[2] + at, o[3], row);
            if (o[0])
                o[0][row] = loss;
        }
    }
}

void run_along_axis(const struct task *task)
{
    const union kernel_params *p = task->params;
    int64_t count = task->instruction->count;
    switch (task->instruction->kind) {
    case INSTRUCTION_REDUCE:
        reduce(task, (double)count * p->axis.length);
        break;
    case INSTRUCTION_CUMULATE:
    case INSTRUCTION_EXTREME_POSITION:
        for_each_share(task, count, (double)count * p->axis.length, lines);
        break;
    case INSTRUCTION_SUM_ABOVE:
        for_each_share(task, count, (double)count * p->terms / 4, sum_above);
        break;
    default:
        for_each_share(task, p->row.rows, 4.0 * p->row.rows * p->row.width, rows);
    }
}
