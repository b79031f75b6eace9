/* The instruction for matrix products: how a batch of them, or one deep one, is shared out. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/matmul.h"

/* A small result of great depth is summed in slices, which are then added. A thread then reads only
 * some rows of the weights, and they are those that it later updates. */
#define MAX_SLICED_ELEMENTS 16384
#define MIN_SLICED_OPERATIONS 4e6
#define MIN_SLICE_DEPTH 128
#define MAX_SLICES 8
/* For weights that have been packed before a loop. */
#define MIN_SHARED_ROWS 8
#define MAX_CACHED_WEIGHTS ((int64_t)128 * 1024)
#define PACKED_BLOCK_ROWS 96

static double operations_of_one(struct matmul_params p)
{
    return 2.0 * p.rows * p.columns * p.depth;
}

/* It follows from the shape alone, so that the number of threads changes no result. */
static int count_slices(struct matmul_params p)
{
    if (p.batches > 1 || (int64_t)p.rows * p.columns > MAX_SLICED_ELEMENTS ||
        p.depth / 2 < GREATER(p.rows, p.columns) || operations_of_one(p) < MIN_SLICED_OPERATIONS)
        return 1;
    int slices = MAX_SLICES;
    while (slices > 1 && p.depth / slices < MIN_SLICE_DEPTH)
        slices /= 2;
    return slices;
}

/* How many threads take whole slices or products; 0 if they do better to share each product. */
static int count_shares(const struct team *team, struct matmul_params p)
{
    double each = operations_of_one(p);
    if (count_slices(p) > 1)
        return team_shares(team, count_slices(p), each);
    int shares = team_shares(team, p.batches, each * p.batches);
    return shares > team_shares(team, GREATER(p.rows, p.columns), each) ? shares : 0;
}

/* The sums of all slices but the first lie at the start of the scratch space. */
static size_t slice_floats(struct matmul_params p)
{
    return ROUND_UP((size_t)p.rows * p.columns, CACHE_LINE_FLOATS);
}

static size_t share_offset(struct matmul_params p, int share)
{
    return (count_slices(p) - 1) * slice_floats(p) +
           share * multiply_scratch_floats(NULL, p.rows, p.columns, p.depth);
}

size_t product_scratch_floats(const struct team *team, struct matmul_params p)
{
    if (p.is_packed)
        return 0;
    int shares = count_shares(team, p);
    return shares > 0 ? share_offset(p, shares)
                      : multiply_scratch_floats(team, p.rows, p.columns, p.depth);
}

static struct matrix right_of(struct matmul_params p, const float *data)
{
    return (struct matrix){data, p.transpose_right ? 1 : p.columns,
                           p.transpose_right ? p.depth : 1};
}

/* Weights that are packed before a loop are rounded once, so any number of rows repays it. */
static bool rounds(const struct instruction *instruction)
{
    struct matmul_params p = instruction->params.matmul;
    bool is_packed = p.is_packed || instruction->kind == INSTRUCTION_PACK;
    return instruction->precision == PRECISION_BFLOAT16 &&
           repays_rounding(is_packed ? MIN_ROUNDED_SIDE : p.rows, p.columns, p.depth);
}

static struct product product_of(const struct task *task, ptrdiff_t batch)
{
    struct matmul_params p = task->instruction->params.matmul;
    float *const *o = task->operands;
    return (struct product){
        .rows = p.rows,
        .columns = p.columns,
        .depth = p.depth,
        .left = {o[1] + batch * p.rows * p.depth, p.transpose_left ? 1 : p.depth,
                 p.transpose_left ? p.rows : 1},
        .right = right_of(p, o[2] + batch * p.depth * p.columns),
        .start = {o[3], 0, 1},
        .out = o[0] + batch * p.rows * p.columns,
        .out_stride = p.columns,
        .rounds = rounds(task->instruction),
    };
}

static struct product slice_of(const struct task *task, ptrdiff_t slice)
{
    struct matmul_params p = task->instruction->params.matmul;
    struct product product = product_of(task, 0);
    ptrdiff_t slices = count_slices(p), first = p.depth * slice / slices;
    product.depth = p.depth * (slice + 1) / slices - first;
    product.left.data += first * product.left.column_stride;
    product.right.data += first * product.right.row_stride;
    if (slice > 0) {
        product.start.data = NULL;
        product.out = task->scratch + (slice - 1) * slice_floats(p);
    }
    return product;
}

static void multiply_share(const void *context, struct share share)
{
    const struct task *task = context;
    struct matmul_params p = task->instruction->params.matmul;
    for (ptrdiff_t item = share.first; item < share.end; item++) {
        struct product product = p.batches > 1 ? product_of(task, item) : slice_of(task, item);
        multiply(NULL, &product, task->scratch + share_offset(p, share.index));
    }
}

void run_pack(const struct task *task)
{
    struct matmul_params p = task->instruction->params.matmul;
    int64_t panels = DIVIDE_UP(p.columns, PANEL_WIDTH);
    int shares = task_shares(task, panels, OPERATIONS_PER_ELEMENT * p.depth * p.columns);
    pack_by_panels(task->team, shares, task->operands[0],
                   &(struct product){.columns = p.columns,
                                     .depth = p.depth,
                                     .right = right_of(p, task->operands[1]),
                                     .rounds = rounds(task->instruction)});
}

/* Threads take rows, as they do of the elementwise work around the product, unless the weights are
 * so large that each had better keep only some of them in its cache. */
static bool shares_rows(struct matmul_params p)
{
    return p.rows >= MIN_SHARED_ROWS &&
           ((int64_t)p.depth * p.columns <= MAX_CACHED_WEIGHTS || p.rows > p.columns);
}

static void multiply_packed_share(const void *context, struct share share)
{
    const struct task *task = context;
    struct product whole = product_of(task, 0), part = whole;
    bool by_rows = shares_rows(task->instruction->params.matmul);
    ptrdiff_t column = by_rows ? 0 : share.first * PANEL_WIDTH,
              end = by_rows ? share.end : whole.rows;
    part.columns =
        by_rows ? whole.columns : LESSER(share.end * PANEL_WIDTH, whole.columns) - column;
    part.right.data += column * panel_lines(whole.depth, whole.rounds);
    part.start.data = whole.start.data ? whole.start.data + column : NULL;
    for (ptrdiff_t row = by_rows ? share.first : 0; row < end; row += part.rows) {
        part.rows = LESSER(PACKED_BLOCK_ROWS, end - row);
        part.left.data = whole.left.data + row * whole.left.row_stride;
        part.out = whole.out + row * whole.out_stride + column;
        multiply_packed(&part, false, (struct lookahead){0});
    }
}

void run_product(const struct task *task)
{
    struct matmul_params p = task->instruction->params.matmul;
    if (p.is_packed) {
        int64_t items = shares_rows(p) ? p.rows : DIVIDE_UP(p.columns, PANEL_WIDTH);
        team_run(task->team, task_shares(task, items, operations_of_one(p)), items,
                 multiply_packed_share, task);
        return;
    }
    int shares = count_shares(task->team, p), slices = count_slices(p);
    if (shares > 0)
        team_run(task->team, shares, GREATER(p.batches, slices), multiply_share, task);
    for (ptrdiff_t batch = 0; shares == 0 && batch < p.batches; batch++) {
        struct product product = product_of(task, batch);
        multiply(task->team, &product, task->scratch);
    }
    float *restrict out = task->operands[0];
    for (int slice = 1; slice < slices; slice++) {
        const float *sums = task->scratch + (slice - 1) * slice_floats(p);
        for (ptrdiff_t i = 0; i < (ptrdiff_t)p.rows * p.columns; i++)
            out[i] += sums[i];
    }
}
