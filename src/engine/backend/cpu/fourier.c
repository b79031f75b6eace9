/* Fourier transforms, by the passes that kernels/lines.h describes. A block of rows is transposed
 * into scratch space, where all its passes run in the cache and each vector spans the rows. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/kernels/lines.h"

/* One long row fills the vectors by itself, in all passes but the first. */
#define LONGEST_BLOCKED_ROW 8192

static ptrdiff_t block_rows(struct fourier_params p)
{
    return p.length > LONGEST_BLOCKED_ROW ? 1 : LESSER(p.rows, LANES);
}

static int64_t block_count(struct fourier_params p)
{
    return DIVIDE_UP((int64_t)p.rows, block_rows(p));
}

static int shares_of(const struct team *team, struct fourier_params p)
{
    return team_shares(team, block_count(p), 100.0 * p.rows * p.length);
}

/* Two copies of a block, each with its real and then its imaginary part. */
static size_t share_floats(struct fourier_params p)
{
    return 4 * (size_t)block_rows(p) * (size_t)p.length;
}

size_t fourier_scratch_floats(const struct team *team, struct fourier_params p)
{
    return (size_t)shares_of(team, p) * share_floats(p);
}

/* One output of a butterfly: the sum of `radix` inputs that are `gap` apart, each times its root.
 */
struct butterfly {
    float *to;
    const float *from;
    ptrdiff_t gap, part; /* `part` leads from a real part to its imaginary one */
    float real[LARGEST_RADIX], imaginary[LARGEST_RADIX];
};

ALWAYS_INLINE void combine(const struct butterfly *b, int radix, ptrdiff_t at, ptrdiff_t count)
{
    vector real = {0}, imaginary = {0};
    for (int j = 0; j < radix; j++) {
        const float *from = b->from + j * b->gap + at;
        vector x = load(from, count), y = load(from + b->part, count);
        real += x * b->real[j] - y * b->imaginary[j];
        imaginary += x * b->imaginary[j] + y * b->real[j];
    }
    store(b->to + at, real, count);
    store(b->to + b->part + at, imaginary, count);
}

ALWAYS_INLINE void run_pass(struct fourier_params p, int radix, ptrdiff_t rows, float *to,
                            const float *from, const float *roots)
{
    ptrdiff_t n = p.length, run = p.stride * rows, turn = n / radix;
    float sign = p.inverse ? -1.0f : 1.0f;
    struct butterfly b;
    b.gap = turn * rows;
    b.part = n * rows;
    for (ptrdiff_t group = 0; group * p.stride < turn; group++) {
        b.from = from + group * run;
        for (int k = 0; k < radix; k++) {
            b.to = to + (group * radix + k) * run;
            for (ptrdiff_t j = 0, root = group * k * p.stride; j < radix; j++) {
                b.real[j] = roots[root];
                b.imaginary[j] = sign * roots[n + root];
                root += k * turn - (root + k * turn >= n ? n : 0);
            }
            ALONG_ROW(run, combine, &b, radix);
        }
    }
}

static void transform_blocks(const void *context, struct share share)
{
    const struct task *task = context;
    struct fourier_params p = task->params->fourier;
    ptrdiff_t n = p.length;
    for (int64_t block = share.first; block < share.end; block++) {
        ptrdiff_t first = block * block_rows(p), rows = LESSER(block_rows(p), p.rows - first);
        float *now = task->scratch + (size_t)share.index * share_floats(p);
        float *next = now + 2 * rows * n;
        for (ptrdiff_t part = 0; part < 2; part++)
            for (ptrdiff_t i = 0; i < n; i++)
                copy_words((raw_word *)now + (part * n + i) * rows,
                           (raw_word *)task->operands[1] + (part * p.rows + first) * n + i, n,
                           rows);
        for (p.stride = 1; p.stride < n;) {
            int radix = fourier_radix(p.length / p.stride);
            if (radix == 4)
                run_pass(p, 4, rows, next, now, task->operands[2]);
            else
                run_pass(p, radix, rows, next, now, task->operands[2]);
            p.stride *= radix;
            float *done = next;
            next = now;
            now = done;
        }
        for (ptrdiff_t part = 0; part < 2; part++)
            for (ptrdiff_t row = 0; row < rows; row++)
                copy_words((raw_word *)task->operands[0] + (part * p.rows + first + row) * n,
                           (raw_word *)now + part * n * rows + row, rows, n);
    }
}

static void fill_roots(const struct task *task, int64_t first, int64_t end)
{
    for (int64_t i = first; i < end; i++)
        fill_root(task->params->fourier, task->operands[0], i);
}

void run_fourier(const struct task *task)
{
    struct fourier_params p = task->params->fourier;
    if (task->instruction->kind == INSTRUCTION_ROOTS)
        for_each_share(task, p.length, 16.0 * p.length, fill_roots);
    else
        team_run(task->team, shares_of(task->team, p), block_count(p), transform_blocks, task);
}
