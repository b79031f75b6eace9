#include "engine/backend/cpu/matmul.h"

/* Six rows of two vectors leave three of sixteen registers for the operands. One row or two take
 * more panels, to keep as many sums in flight. */
#define TILE_ROWS (REGISTERS == 16 ? 6 : 8)
#define TILE_PANELS 6
#define COLUMNS_AT_ONCE 4
/* A panel of this depth stays in the first-level cache, and both blocks in the second. */
#define BLOCK_DEPTH (LANES > 8 ? (ptrdiff_t)128 : (ptrdiff_t)256)
#define BLOCK_ROWS ((ptrdiff_t)144)
#define BLOCK_COLUMNS (LANES > 8 ? (ptrdiff_t)512 : (ptrdiff_t)256)
/* A larger right operand comes from memory, and only packing fetches it in time. */
#define MAX_IN_PLACE_FLOATS ((ptrdiff_t)1536 * 1024)
/* A rounded block of the left operand lies on the stack. */
#define PAIRED_ROWS ((ptrdiff_t)96)
#define PAIRED_FLOATS (PAIRED_ROWS * BLOCK_DEPTH)

/* A constant where there is no such arithmetic, so that its code is left out. */
#define ROUNDS(product) (HAS_BFLOAT16 && (product)->rounds)

ALWAYS_INLINE vector add_product(vector sum, float left, vector right, const bool rounds)
{
#if HAS_BFLOAT16
    if (rounds)
        return add_pair_products(sum, left, right);
#endif
    (void)rounds;
    return sum + left * right;
}

/* The register tile: `rows` by `vectors`, both constants, at the corner of `p`. Its last vector may
 * be partial. Here the right operand's strides are from line to line, and from panel to panel. */
ALWAYS_INLINE void multiply_tile(const struct product *p, const int rows, const int vectors,
                                 const bool rounds)
{
    const ptrdiff_t edge = p->columns - (vectors - 1) * LANES;
    vector sums[TILE_ROWS][2 * TILE_PANELS];
#pragma GCC unroll 12
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 12
        for (int v = 0; v < vectors; v++)
            sums[i][v] = p->start.data ? load(p->start.data + i * p->start.row_stride + v * LANES,
                                              v + 1 < vectors ? LANES : edge)
                                       : (vector){0};
    float *out = p->out;
    const ptrdiff_t out_stride = p->out_stride;
#pragma GCC unroll 12
    for (int i = 0; i < rows; i++)
        prefetch_row(out + i * out_stride + vectors * LANES, PANEL_WIDTH);
    const float *left = p->left.data, *right = p->right.data;
    const ptrdiff_t depth = p->depth, row_stride = p->left.row_stride;
    const ptrdiff_t column_stride = p->left.column_stride;
    const ptrdiff_t line_stride = p->right.row_stride, panel_stride = p->right.column_stride;
    for (ptrdiff_t k = 0; k < depth; k++, left += column_stride, right += line_stride) {
#pragma GCC unroll 12
        for (int i = 0; i < rows; i++)
#pragma GCC unroll 12
            for (int v = 0; v < vectors; v++)
                sums[i][v] =
                    add_product(sums[i][v], left[i * row_stride],
                                load(right + v / 2 * panel_stride + v % 2 * LANES, LANES), rounds);
    }
#pragma GCC unroll 12
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 12
        for (int v = 0; v < vectors; v++)
            store(out + i * out_stride + v * LANES, sums[i][v], v + 1 < vectors ? LANES : edge);
}

/* clang-format off */
#define ONE_PANEL(X, rows) X(rows, 1) X(rows, 2)
#define THREE_PANELS(X, rows) ONE_PANEL(X, rows) X(rows, 3) X(rows, 4) X(rows, 5) X(rows, 6)
#define SMALL_TILES(X) \
    THREE_PANELS(X, 1) X(1, 7) X(1, 8) X(1, 9) X(1, 10) X(1, 11) X(1, 12) \
    THREE_PANELS(X, 2) ONE_PANEL(X, 3) ONE_PANEL(X, 4) ONE_PANEL(X, 5) ONE_PANEL(X, 6)
#if TILE_ROWS == 6
#define TILE_SHAPES(X) SMALL_TILES(X)
#else
#define TILE_SHAPES(X) SMALL_TILES(X) ONE_PANEL(X, 7) ONE_PANEL(X, 8)
#endif
/* clang-format on */
#define TILE_FUNCTION(rows, vectors)                                                               \
    static void tile_##rows##_##vectors(const struct product *p)                                   \
    {                                                                                              \
        if (ROUNDS(p))                                                                             \
            multiply_tile(p, rows, vectors, true);                                                 \
        else                                                                                       \
            multiply_tile(p, rows, vectors, false);                                                \
    }
#define TILE_ENTRY(rows, vectors) [rows][vectors] = tile_##rows##_##vectors,

TILE_SHAPES(TILE_FUNCTION)

static void (*const tiles[TILE_ROWS + 1][2 * TILE_PANELS + 1])(const struct product *) = {
    TILE_SHAPES(TILE_ENTRY)};

static void fetch_rows(struct lookahead *ahead, ptrdiff_t count)
{
    for (; count > 0 && ahead->rows > 0; count--, ahead->rows--, ahead->data += ahead->row_stride)
        for (ptrdiff_t j = 0; j < ahead->width; j += CACHE_LINE_FLOATS)
            __builtin_prefetch(ahead->data + j, 0, 2);
}

/* Tiles are of nearly equal size, since a small one runs at half speed. */
static void multiply_panels(const struct product *p, ptrdiff_t line_stride, ptrdiff_t panel_stride,
                            bool right_to_left, struct lookahead ahead)
{
    if (p->rows == 1 && p->columns <= TILE_PANELS * PANEL_WIDTH) {
        struct product tile = *p;
        tile.right = (struct matrix){p->right.data, line_stride, panel_stride};
        tiles[1][DIVIDE_UP(p->columns, LANES)](&tile);
        return;
    }
    ptrdiff_t layers = DIVIDE_UP(p->rows, TILE_ROWS);
    ptrdiff_t height = p->rows / layers, taller = p->rows % layers;
    ptrdiff_t panels = DIVIDE_UP(p->columns, PANEL_WIDTH);
    ptrdiff_t strips = p->rows > 2 ? panels : DIVIDE_UP(panels, TILE_PANELS / p->rows);
    ptrdiff_t width = panels / strips, wider = panels % strips;
    ptrdiff_t fetched_rows = DIVIDE_UP(ahead.rows, strips * layers);
    struct product tile = *p;
    for (ptrdiff_t iteration = 0; iteration < strips; iteration++) {
        ptrdiff_t strip = right_to_left ? strips - 1 - iteration : iteration;
        ptrdiff_t panel = strip * width + LESSER(strip, wider), j = panel * PANEL_WIDTH;
        tile.columns = LESSER(p->columns - j, (width + (strip < wider)) * PANEL_WIDTH);
        tile.right =
            (struct matrix){p->right.data + panel * panel_stride, line_stride, panel_stride};
        for (ptrdiff_t t = 0, i = 0; t < layers; t++, i += tile.rows) {
            tile.rows = height + (t < taller);
            tile.left.data = p->left.data + i * p->left.row_stride;
            tile.start.data = from_corner(p->start, i, j).data;
            tile.out = p->out + i * p->out_stride + j;
            fetch_rows(&ahead, fetched_rows);
            tiles[tile.rows][DIVIDE_UP(tile.columns, LANES)](&tile);
        }
    }
}

/* A tile adds to what the one before left in `out`, so these cuts change no bit. */
static __attribute__((noinline)) void multiply_pairs(const struct product *p, bool right_to_left,
                                                     struct lookahead ahead)
{
    _Alignas(vector) float pairs[PAIRED_FLOATS];
    ptrdiff_t height = ROUND_UP(DIVIDE_UP(p->rows, DIVIDE_UP(p->rows, PAIRED_ROWS)), TILE_ROWS);
    ptrdiff_t step = PAIRED_FLOATS / ROUND_UP(height, LANES) / LANES * LANES * 2;
    struct product block = *p;
    for (ptrdiff_t i = 0; i < p->rows; i += height) {
        block.rows = LESSER(height, p->rows - i);
        block.out = p->out + i * p->out_stride;
        block.start = from_corner(p->start, i, 0);
        for (ptrdiff_t k = 0; k < p->depth; k += step, ahead.rows = 0) {
            ptrdiff_t depth = LESSER(step, p->depth - k);
            block.depth = panel_lines(depth, true);
            block.left = pair_left(pairs, from_corner(p->left, i, k), block.rows, depth);
            block.right.data = p->right.data + k / 2 * PANEL_WIDTH;
            multiply_panels(&block, PANEL_WIDTH, panel_lines(p->depth, true) * PANEL_WIDTH,
                            right_to_left, ahead);
            block.start = (struct matrix){block.out, p->out_stride, 1};
        }
    }
}

static void multiply_from_last(struct product p, bool right_to_left, struct lookahead ahead)
{
    p.left = from_corner(p.left, 0, p.depth - 1);
    p.left.column_stride = -p.left.column_stride;
    p.right.data += (p.depth - 1) * PANEL_WIDTH;
    multiply_panels(&p, -PANEL_WIDTH, p.depth * PANEL_WIDTH, right_to_left, ahead);
}

void multiply_packed(const struct product *p, bool right_to_left, struct lookahead ahead)
{
    if (ROUNDS(p))
        multiply_pairs(p, right_to_left, ahead);
    else if (p->from_last)
        multiply_from_last(*p, right_to_left, ahead);
    else
        multiply_panels(p, PANEL_WIDTH, p->depth * PANEL_WIDTH, right_to_left, ahead);
}

void pack_right(float *panels, const struct product *p)
{
    if (ROUNDS(p))
        pack_pairs(panels, p->right, p->depth, p->columns, NULL);
    else
        pack_panels(panels, p->right, p->depth, p->columns);
}

/* `out` is where the panels go. */
static void pack_share(const void *context, struct share share)
{
    struct product part = *(const struct product *)context;
    ptrdiff_t first = share.first * PANEL_WIDTH;
    part.right = from_corner(part.right, 0, first);
    part.columns = LESSER(share.end * PANEL_WIDTH, part.columns) - first;
    pack_right(part.out + first * panel_lines(part.depth, part.rounds), &part);
}

void pack_by_panels(struct team *team, int shares, float *panels, const struct product *product)
{
    struct product whole = *product;
    whole.out = panels;
    team_run(team, shares, DIVIDE_UP(whole.columns, PANEL_WIDTH), pack_share, &whole);
}

struct packed_product {
    struct product whole;
    bool right_to_left;
};

static void multiply_panel_share(const void *context, struct share share)
{
    const struct packed_product *packed = context;
    struct product part = packed->whole;
    ptrdiff_t first = share.first * PANEL_WIDTH;
    part.columns = LESSER(share.end * PANEL_WIDTH, part.columns) - first;
    part.right.data += first * panel_lines(part.depth, part.rounds);
    part.start = from_corner(part.start, 0, first);
    part.out += first;
    multiply_packed(&part, packed->right_to_left, (struct lookahead){0});
}

void multiply_by_panels(struct team *team, int shares, const struct product *product,
                        bool right_to_left)
{
    team_run(team, shares, DIVIDE_UP(product->columns, PANEL_WIDTH), multiply_panel_share,
             &(struct packed_product){*product, right_to_left});
}

/* Where a block lies in a product's right operand. */
struct cut {
    ptrdiff_t column, columns, level, depth;
};

static ptrdiff_t block_depth(const struct product *p)
{
    return ROUNDS(p) ? 2 * BLOCK_DEPTH : BLOCK_DEPTH;
}

static struct lookahead right_after(const struct product *p, struct cut cut)
{
    ptrdiff_t level = cut.level + cut.depth;
    if (level == p->depth || p->right.column_stride != 1)
        return (struct lookahead){0};
    return (struct lookahead){from_corner(p->right, level, cut.column).data, p->right.row_stride,
                              LESSER(block_depth(p), p->depth - level), cut.columns};
}

static struct lookahead left_from(const struct product *p, struct cut cut, ptrdiff_t row,
                                  ptrdiff_t most_rows)
{
    const float *corner = from_corner(p->left, row, cut.level).data;
    ptrdiff_t rows = LESSER(most_rows, p->rows - row);
    return p->left.column_stride == 1
               ? (struct lookahead){corner, p->left.row_stride, rows, cut.depth}
               : (struct lookahead){corner, p->left.column_stride, cut.depth, rows};
}

/* `scratch` begins with the block, packed. Each block of rows fetches the next, and the last
 * fetches `ahead`. */
static void multiply_block(const struct product *p, struct cut cut, float *scratch,
                           struct lookahead ahead)
{
    float *gathered = scratch + packed_floats(panel_lines(cut.depth, p->rounds), cut.columns);
    struct product block = {.columns = cut.columns,
                            .depth = cut.depth,
                            .right = {.data = scratch},
                            .out_stride = p->out_stride,
                            .rounds = p->rounds};
    for (ptrdiff_t i = 0; i < p->rows; i += block.rows) {
        block.rows = LESSER(ROUNDS(p) ? PAIRED_ROWS : BLOCK_ROWS, p->rows - i);
        block.left = from_corner(p->left, i, cut.level);
        if (!ROUNDS(p))
            block.left = gather_left(gathered, block.left, block.rows, block.depth);
        block.out = p->out + i * p->out_stride + cut.column;
        block.start = cut.level == 0 ? from_corner(p->start, i, cut.column)
                                     : (struct matrix){block.out, p->out_stride, 1};
        ptrdiff_t next = i + block.rows;
        multiply_packed(&block, false,
                        next < p->rows ? left_from(p, cut, next, block.rows) : ahead);
    }
}

/* The sums are those of the packed block. Its columns are whole vectors. */
static void multiply_block_in_place(const struct product *p, struct cut cut)
{
    struct product block = {.rows = p->rows,
                            .columns = cut.columns,
                            .depth = cut.depth,
                            .left = from_corner(p->left, 0, cut.level),
                            .right = from_corner(p->right, cut.level, cut.column),
                            .out = p->out + cut.column,
                            .out_stride = p->out_stride};
    block.start = cut.level == 0 ? from_corner(p->start, 0, cut.column)
                                 : (struct matrix){block.out, p->out_stride, 1};
    multiply_panels(&block, p->right.row_stride, PANEL_WIDTH, false, (struct lookahead){0});
}

/* Returns how many of the columns it has done without packing, which may be none. */
static ptrdiff_t multiply_in_place(const struct product_group *group, bool has_few_rows)
{
    const struct product *p = group->products;
    ptrdiff_t columns = p->columns / LANES * LANES;
    if (p->right.column_stride != 1 || group->count > 1 || group->column_sums || columns == 0 ||
        ROUNDS(p))
        return 0;
    if (has_few_rows) {
        multiply_block_in_place(p, (struct cut){0, columns, 0, p->depth});
        return columns;
    }
    if (p->rows > MAX_IN_PLACE_ROWS || p->left.column_stride != 1 ||
        p->depth * p->right.row_stride > MAX_IN_PLACE_FLOATS)
        return 0;
    for (ptrdiff_t j = 0; j < columns; j += BLOCK_COLUMNS)
        for (ptrdiff_t k = 0; k < p->depth; k += BLOCK_DEPTH)
            multiply_block_in_place(p, (struct cut){j, LESSER(BLOCK_COLUMNS, columns - j), k,
                                                    LESSER(BLOCK_DEPTH, p->depth - k)});
    return columns;
}

/* A block is summed on its own, which keeps long sums accurate. */
static void add_column_sums(float *sums, const float *panels, struct cut cut)
{
    for (ptrdiff_t j = 0; j < cut.columns; j += LANES) {
        const float *column = panels + j / PANEL_WIDTH * PANEL_WIDTH * cut.depth + j % PANEL_WIDTH;
        ptrdiff_t count = LESSER(LANES, cut.columns - j), k = 0;
        vector even = {0}, odd = {0};
        for (; k + 1 < cut.depth; k += 2) {
            even += load(column + k * PANEL_WIDTH, LANES);
            odd += load(column + (k + 1) * PANEL_WIDTH, LANES);
        }
        if (k < cut.depth)
            even += load(column + k * PANEL_WIDTH, LANES);
        float *to = sums + cut.column + j;
        store(to, cut.level == 0 ? even + odd : load(to, count) + (even + odd), count);
    }
}

ALWAYS_INLINE void add_terms(vector *sums, const float *left, const float *const *columns,
                             ptrdiff_t at, ptrdiff_t count)
{
    for (int j = 0; j < COLUMNS_AT_ONCE; j++)
        sums[j] += load(left + at, count) * load(columns[j] + at, count);
}

/* For a transposed right operand where it lies: each element is a sum along two rows in memory. */
static void multiply_by_columns(const struct product *p)
{
    for (ptrdiff_t first = 0; first < p->columns; first += COLUMNS_AT_ONCE) {
        const float *columns[COLUMNS_AT_ONCE];
        for (int j = 0; j < COLUMNS_AT_ONCE; j++)
            columns[j] = from_corner(p->right, 0, LESSER(first + j, p->columns - 1)).data;
        for (ptrdiff_t i = 0; i < p->rows; i++) {
            vector sums[COLUMNS_AT_ONCE] = {0};
            ALONG_ROW(p->depth, add_terms, sums, p->left.data + i * p->left.row_stride, columns);
            for (ptrdiff_t j = first; j < LESSER(first + COLUMNS_AT_ONCE, p->columns); j++) {
                float start = p->start.data ? p->start.data[i * p->start.row_stride + j] : 0;
                p->out[i * p->out_stride + j] = start + sum_of_lanes(sums[j - first]);
            }
        }
    }
}

static void pack_block(const struct product_group *group, struct cut cut, float *panels)
{
    const struct product *p = group->products;
    struct matrix right = from_corner(p->right, cut.level, cut.column);
    if (!ROUNDS(p)) {
        pack_panels(panels, right, cut.depth, cut.columns);
        if (group->column_sums)
            add_column_sums(group->column_sums, panels, cut);
        return;
    }
    float sums[BLOCK_COLUMNS] = {0};
    pack_pairs(panels, right, cut.depth, cut.columns, group->column_sums ? sums : NULL);
    for (ptrdiff_t j = 0; group->column_sums && j < cut.columns; j++)
        group->column_sums[cut.column + j] =
            cut.level == 0 ? sums[j] : group->column_sums[cut.column + j] + sums[j];
}

/* `has_few_rows` says that the whole product has too few rows to repay packing. */
static void multiply_in_blocks(const struct product_group *group, bool has_few_rows, float *scratch)
{
    const struct product *p = group->products;
    if (has_few_rows && p->right.column_stride != 1 && p->left.column_stride == 1) {
        multiply_by_columns(p);
        return;
    }
    for (ptrdiff_t j = multiply_in_place(group, has_few_rows); j < p->columns; j += BLOCK_COLUMNS) {
        for (ptrdiff_t k = 0; k < p->depth; k += block_depth(p)) {
            struct cut cut = {j, LESSER(BLOCK_COLUMNS, p->columns - j), k,
                              LESSER(block_depth(p), p->depth - k)};
            pack_block(group, cut, scratch);
            for (int i = 0; i < group->count; i++)
                multiply_block(p + i, cut, scratch,
                               i + 1 == group->count ? right_after(p, cut) : (struct lookahead){0});
        }
    }
}

static size_t share_floats(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth)
{
    depth = LESSER(depth, BLOCK_DEPTH);
    return packed_floats(depth, LESSER(columns, BLOCK_COLUMNS)) +
           packed_floats(depth, LESSER(rows, BLOCK_ROWS));
}

static double count_operations(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth)
{
    return 2.0 * (double)GREATER(rows, MIN_COUNTED_ROWS) * (double)columns * (double)depth;
}

size_t multiply_scratch_floats(const struct team *team, ptrdiff_t rows, ptrdiff_t columns,
                               ptrdiff_t depth)
{
    int shares = team_shares(team, GREATER(rows, columns), count_operations(rows, columns, depth));
    return (size_t)shares * share_floats(rows, columns, depth);
}

struct shared_group {
    const struct product_group *whole;
    ptrdiff_t most_rows;
    bool by_rows;
    int shares;
    float *scratch;
};

static void multiply_share(const void *context, struct share share)
{
    const struct shared_group *shared = context;
    struct product_group group = *shared->whole;
    size_t floats = share_floats(shared->most_rows, group.products->columns, group.products->depth);
    ptrdiff_t column = shared->by_rows ? 0 : share.first * PANEL_WIDTH;
    for (struct product *p = group.products; p < group.products + group.count; p++) {
        ptrdiff_t row = shared->by_rows ? p->rows * share.index / shared->shares : 0;
        if (shared->by_rows)
            p->rows = p->rows * (share.index + 1) / shared->shares - row;
        else
            p->columns = LESSER(p->columns, share.end * PANEL_WIDTH) - column;
        p->left = from_corner(p->left, row, 0);
        p->right = from_corner(p->right, 0, column);
        p->start = from_corner(p->start, row, column);
        p->out += row * p->out_stride + column;
    }
    if (group.column_sums)
        group.column_sums = shared->by_rows && share.index > 0 ? NULL : group.column_sums + column;
    bool has_few_rows = shared->most_rows <= MAX_UNPACKED_ROWS && group.count == 1 &&
                        !shared->whole->column_sums && !group.products->rounds;
    multiply_in_blocks(&group, has_few_rows, shared->scratch + share.index * floats);
}

/* The longer side is divided, in rows or in whole panels. */
void multiply_group(struct team *team, const struct product_group *group, float *scratch)
{
    const struct product *p = group->products;
    ptrdiff_t rows = GREATER(p->rows, p[group->count - 1].rows);
    bool by_rows = rows > p->columns;
    int64_t items = by_rows ? rows : DIVIDE_UP(p->columns, PANEL_WIDTH);
    int shares = team_shares_now(team, items, count_operations(rows, p->columns, p->depth));
    team_run(team, shares, items, multiply_share,
             &(struct shared_group){group, rows, by_rows, shares, scratch});
}

void multiply(struct team *team, const struct product *product, float *scratch)
{
    multiply_group(team, &(struct product_group){1, {*product}, NULL}, scratch);
}

/* In runs of rows, which keeps long sums accurate. */
static void sum_rows_share(const void *context, struct share share)
{
    const struct product *p = context;
    ptrdiff_t end = LESSER(p->columns, share.end * PANEL_WIDTH);
    for (ptrdiff_t j = share.first * PANEL_WIDTH; j < end; j += BLOCK_COLUMNS) {
        ptrdiff_t width = LESSER(BLOCK_COLUMNS, end - j);
        float *restrict out = p->out + j;
        memset(out, 0, (size_t)width * sizeof(float));
        for (ptrdiff_t first = 0; first < p->rows; first += BLOCK_DEPTH) {
            float run[BLOCK_COLUMNS] = {0};
            for (ptrdiff_t i = first; i < LESSER(p->rows, first + BLOCK_DEPTH); i++) {
                const float *row = p->left.data + i * p->left.row_stride + j;
                if (i + ROWS_AHEAD < p->rows)
                    prefetch_row(row + ROWS_AHEAD * p->left.row_stride, width);
                for (ptrdiff_t c = 0; c < width; c++)
                    run[c] += row[c];
            }
            for (ptrdiff_t c = 0; c < width; c++)
                out[c] += run[c];
        }
    }
}

void sum_rows(struct team *team, float *out, struct matrix x, ptrdiff_t rows, ptrdiff_t columns)
{
    int64_t panels = DIVIDE_UP(columns, PANEL_WIDTH);
    team_run(team, team_shares(team, panels, 16.0 * (double)rows * (double)columns), panels,
             sum_rows_share,
             &(struct product){.rows = rows, .columns = columns, .left = x, .out = out});
}
