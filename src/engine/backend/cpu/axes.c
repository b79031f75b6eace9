/* Instructions that work along an axis. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/reductions.h"
#include "engine/backend/kernels/lines.h"

/* Threads divide the columns in strips of this width. */
#define STRIP_COLUMNS ((ptrdiff_t)64)

static void reduce_rows_part(const struct task *task, int64_t first, int64_t end)
{
    const struct axis_params p = task->params->axis;
    reduce_lines(p.reduction, task->operands[0] + first, task->operands[1] + first * p.length,
                 end - first, p.length, p.scale);
}

/* The strips are numbered over [outer, inner]. */
static void reduce_strips(const struct task *task, int64_t first, int64_t end)
{
    const struct axis_params p = task->params->axis;
    const ptrdiff_t strips = DIVIDE_UP(p.inner, STRIP_COLUMNS);
    for (ptrdiff_t outer = first / strips; outer * strips < end; outer++) {
        ptrdiff_t from = GREATER(first - outer * strips, 0) * STRIP_COLUMNS;
        ptrdiff_t to = LESSER((end - outer * strips) * STRIP_COLUMNS, p.inner);
        reduce_columns(p.reduction, task->operands[0] + outer * p.inner + from,
                       task->operands[1] + outer * p.length * p.inner + from, p.length, to - from,
                       p.inner, p.scale);
    }
}

static void reduce(const struct task *task, double elements)
{
    const struct axis_params p = task->params->axis;
    if (p.inner == 1)
        for_each_share(task, p.outer, elements, reduce_rows_part);
    else if (p.inner > 1)
        for_each_share(task, p.outer * DIVIDE_UP(p.inner, STRIP_COLUMNS), elements, reduce_strips);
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
ALWAYS_INLINE void exponentiate(vector *sums, float *y, const float *x, float largest, ptrdiff_t at,
                                ptrdiff_t count)
{
    vector gap = load_padded(x + at, count, -INFINITY) - largest;
    vector scale, rest = exp_parts(gap, &scale);
    vector term = choose(gap < -87.0f, (vector){0}, scale * rest + scale);
    *sums += term;
    if (y)
        store(y + at, term, count);
}

ALWAYS_INLINE void divide_lanes(float *y, float divisor, ptrdiff_t at, ptrdiff_t count)
{
    store(y + at, load(y + at, count) / divisor, count);
}

/* Writes the softmax to `y` unless that is NULL, and returns its denominator, counted from the
 * row's largest element. */
static float softmax_row(float *y, const float *x, ptrdiff_t width, float largest)
{
    double sum = 0;
    for (ptrdiff_t at = 0; at < width; at += LONGEST_CHAIN * LANES) {
        vector sums = {0};
        ALONG_ROW(LESSER(LONGEST_CHAIN * LANES, width - at), exponentiate, &sums, y ? y + at : NULL,
                  x + at, largest);
        sum += sum_of_lanes(sums);
    }
    if (y)
        ALONG_ROW(width, divide_lanes, y, (float)sum);
    return (float)sum;
}

static float crossentropy_row(struct row_params p, float *derivatives, const float *x,
                              const float *targets, ptrdiff_t row)
{
    float largest = reduce_line(REDUCE_MAX, x, p.width), loss = 0, total = 0;
    float log_sum = logf(softmax_row(derivatives, x, p.width, largest));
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
    float largest = reduce_line(REDUCE_MAX, x, p.width);
    if (!p.logarithm) {
        softmax_row(y, x, p.width, largest);
        return;
    }
    float log_sum = logf(softmax_row(NULL, x, p.width, largest));
    for (int32_t i = 0; i < p.width; i++)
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
