#include "engine/backend/cpu/matmul.h"

/* Six rows of two vectors leave three of sixteen registers for the operands. One row or two take
 * more panels, to keep as many sums in flight. */
#define TILE_ROWS (REGISTERS == 16 ? 6 : 8)
#define TILE_PANELS 6
#define COLUMNS_AT_ONCE 4
#define MIN_COUNTED_ROWS 4
/* A panel of this depth stays in the first-level cache, and both blocks in the second. */
#define BLOCK_DEPTH (LANES > 8 ? (ptrdiff_t)128 : (ptrdiff_t)256)
#define BLOCK_ROWS ((ptrdiff_t)144)
#define BLOCK_COLUMNS ((ptrdiff_t)256)
/* A larger right operand comes from memory, and only packing fetches it in time. */
#define MAX_IN_PLACE_FLOATS ((ptrdiff_t)1536 * 1024)
/* Rows that lie far apart are fetched this many ahead, since the processor does not foresee them.
 */
#define ROWS_AHEAD ((ptrdiff_t)8)

static struct matrix from_corner(struct matrix matrix, ptrdiff_t row, ptrdiff_t column)
{
    if (matrix.data)
        matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

/* `width` may be anything up to PANEL_WIDTH; the rest of the line is zeros. */
ALWAYS_INLINE void load_line(float *line, const float *from, ptrdiff_t width)
{
    store(line, load(from, LESSER(width, LANES)), LANES);
    store(line + LANES, width > LANES ? load(from + LANES, width - LANES) : (vector){0}, LANES);
}

/* A few rows at a time, so that both the reads and the writes come in runs. */
static void pack_rows(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns)
{
    for (ptrdiff_t first = 0; first < depth; first += ROWS_AHEAD) {
        ptrdiff_t end = LESSER(depth, first + ROWS_AHEAD), j = 0;
        ptrdiff_t ahead = end + ROWS_AHEAD <= depth ? ROWS_AHEAD * right.row_stride : 0;
        for (; j + PANEL_WIDTH <= columns; j += PANEL_WIDTH) {
            for (ptrdiff_t k = first; k < end; k++) {
                const float *from = right.data + k * right.row_stride + j;
                __builtin_prefetch(from + ahead);
                load_line(panels + j * depth + k * PANEL_WIDTH, from, PANEL_WIDTH);
            }
        }
        for (ptrdiff_t k = first; j < columns && k < end; k++)
            load_line(panels + j * depth + k * PANEL_WIDTH, right.data + k * right.row_stride + j,
                      columns - j);
    }
}

typedef float quad
    __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

#if __has_builtin(__builtin_shufflevector)
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...)                                                                         \
    __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

/* Four columns' next four elements become four lines' next four. */
ALWAYS_INLINE void transpose_quads(float *lines, const float *columns, ptrdiff_t column_stride)
{
    quad low[2], high[2];
    for (int i = 0; i < 2; i++, columns += 2 * column_stride) {
        quad first = *(const quad *)columns, second = *(const quad *)(columns + column_stride);
        low[i] = SHUFFLE(first, second, 0, 4, 1, 5);
        high[i] = SHUFFLE(first, second, 2, 6, 3, 7);
    }
    *(quad *)lines = SHUFFLE(low[0], low[1], 0, 1, 4, 5);
    *(quad *)(lines + PANEL_WIDTH) = SHUFFLE(low[0], low[1], 2, 3, 6, 7);
    *(quad *)(lines + 2 * PANEL_WIDTH) = SHUFFLE(high[0], high[1], 0, 1, 4, 5);
    *(quad *)(lines + 3 * PANEL_WIDTH) = SHUFFLE(high[0], high[1], 2, 3, 6, 7);
}

static void pack_columns(float *panel, struct matrix right, ptrdiff_t depth, ptrdiff_t width)
{
    ptrdiff_t quad_depth = depth / 4 * 4, quad_width = width / 4 * 4;
    if (width < PANEL_WIDTH)
        memset(panel, 0, (size_t)(depth * PANEL_WIDTH) * sizeof(float));
    for (ptrdiff_t j = 0; j < quad_width; j += 4)
        for (ptrdiff_t k = 0; k < quad_depth; k += 4)
            transpose_quads(panel + k * PANEL_WIDTH + j, right.data + j * right.column_stride + k,
                            right.column_stride);
    for (ptrdiff_t j = 0; j < width; j++)
        for (ptrdiff_t k = j < quad_width ? quad_depth : 0; k < depth; k++)
            panel[k * PANEL_WIDTH + j] = right.data[j * right.column_stride + k];
}

void pack_panels(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns)
{
    if (right.column_stride == 1)
        pack_rows(panels, right, depth, columns);
    for (ptrdiff_t j = 0; right.column_stride != 1 && j < columns; j += PANEL_WIDTH)
        pack_columns(panels + j * depth, from_corner(right, 0, j), depth,
                     LESSER(PANEL_WIDTH, columns - j));
}

/* The register tile: `rows` by `vectors`, both constants, at the corner of `p`. Its last vector may
 * be partial. Here the right operand's strides are from line to line, and from panel to panel. */
ALWAYS_INLINE void multiply_tile(const struct product *p, const int rows, const int vectors)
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
                sums[i][v] += left[i * row_stride] *
                              load(right + v / 2 * panel_stride + v % 2 * LANES, LANES);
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
        multiply_tile(p, rows, vectors);                                                           \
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

void multiply_packed(const struct product *p, bool right_to_left, struct lookahead ahead)
{
    multiply_panels(p, PANEL_WIDTH, p->depth * PANEL_WIDTH, right_to_left, ahead);
}

/* `out` is where the panels go. */
static void pack_share(const void *context, struct share share)
{
    const struct product *p = context;
    ptrdiff_t first = share.first * PANEL_WIDTH;
    pack_panels(p->out + first * p->depth, from_corner(p->right, 0, first), p->depth,
                LESSER(share.end * PANEL_WIDTH, p->columns) - first);
}

void pack_by_panels(struct team *team, int shares, float *panels, struct matrix right,
                    ptrdiff_t depth, ptrdiff_t columns)
{
    team_run(team, shares, DIVIDE_UP(columns, PANEL_WIDTH), pack_share,
             &(struct product){.columns = columns, .depth = depth, .right = right, .out = panels});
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
    part.right.data += first * part.depth;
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

ALWAYS_INLINE void copy_lanes(float *to, const float *from, ptrdiff_t at, ptrdiff_t count)
{
    store(to + at, load(from + at, count), count);
}

/* A transposed left operand is gathered, since its steps in depth may be pages apart. */
static struct matrix gather_left(float *block, struct matrix left, ptrdiff_t rows, ptrdiff_t depth)
{
    if (left.column_stride <= 2 * CACHE_LINE_FLOATS)
        return left;
    for (ptrdiff_t k = 0; k < depth; k++) {
        if (k + ROWS_AHEAD < depth)
            prefetch_row(left.data + (k + ROWS_AHEAD) * left.column_stride, rows);
        ALONG_ROW(rows, copy_lanes, block + k * rows, left.data + k * left.column_stride);
    }
    return (struct matrix){block, 1, rows};
}

/* Where a block lies in a product's right operand. */
struct cut {
    ptrdiff_t column, columns, level, depth;
};

static struct lookahead right_after(const struct product *p, struct cut cut)
{
    ptrdiff_t level = cut.level + cut.depth;
    if (level == p->depth || p->right.column_stride != 1)
        return (struct lookahead){0};
    return (struct lookahead){from_corner(p->right, level, cut.column).data, p->right.row_stride,
                              LESSER(BLOCK_DEPTH, p->depth - level), cut.columns};
}

/* `scratch` begins with the block, packed. */
static void multiply_block(const struct product *p, struct cut cut, float *scratch,
                           struct lookahead ahead)
{
    float *gathered = scratch + packed_floats(cut.depth, cut.columns);
    struct product block = {.columns = cut.columns,
                            .depth = cut.depth,
                            .right = {.data = scratch},
                            .out_stride = p->out_stride};
    for (ptrdiff_t i = 0; i < p->rows; i += BLOCK_ROWS) {
        block.rows = LESSER(BLOCK_ROWS, p->rows - i);
        block.left =
            gather_left(gathered, from_corner(p->left, i, cut.level), block.rows, block.depth);
        block.out = p->out + i * p->out_stride + cut.column;
        block.start = cut.level == 0 ? from_corner(p->start, i, cut.column)
                                     : (struct matrix){block.out, p->out_stride, 1};
        multiply_packed(&block, false, i == 0 ? ahead : (struct lookahead){0});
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
    if (p->right.column_stride != 1 || group->count > 1 || group->column_sums || columns == 0)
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

/* `has_few_rows` says that the whole product has too few rows to repay packing. */
static void multiply_in_blocks(const struct product_group *group, bool has_few_rows, float *scratch)
{
    const struct product *p = group->products;
    if (has_few_rows && p->right.column_stride != 1 && p->left.column_stride == 1) {
        multiply_by_columns(p);
        return;
    }
    for (ptrdiff_t j = multiply_in_place(group, has_few_rows); j < p->columns; j += BLOCK_COLUMNS) {
        for (ptrdiff_t k = 0; k < p->depth; k += BLOCK_DEPTH) {
            struct cut cut = {j, LESSER(BLOCK_COLUMNS, p->columns - j), k,
                              LESSER(BLOCK_DEPTH, p->depth - k)};
            pack_panels(scratch, from_corner(p->right, k, j), cut.depth, cut.columns);
            if (group->column_sums)
                add_column_sums(group->column_sums, scratch, cut);
            for (int i = 0; i < group->count; i++)
                multiply_block(p + i, cut, scratch,
                               i == 0 ? right_after(p, cut) : (struct lookahead){0});
        }
    }
}

static size_t share_floats(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth)
{
    depth = LESSER(depth, BLOCK_DEPTH);
    return packed_floats(depth, LESSER(columns, BLOCK_COLUMNS)) +
           packed_floats(depth, LESSER(rows, BLOCK_ROWS));
}

/* With few rows, reading the right operand takes longer than the arithmetic. */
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
    bool has_few_rows =
        shared->most_rows <= MAX_UNPACKED_ROWS && group.count == 1 && !shared->whole->column_sums;
    multiply_in_blocks(&group, has_few_rows, shared->scratch + share.index * floats);
}

/* The longer side is divided, in rows or in whole panels. */
void multiply_group(struct team *team, const struct product_group *group, float *scratch)
{
    const struct product *p = group->products;
    ptrdiff_t rows = GREATER(p->rows, p[group->count - 1].rows);
    bool by_rows = rows > p->columns;
    int64_t items = by_rows ? rows : DIVIDE_UP(p->columns, PANEL_WIDTH);
    int shares = team_shares(team, items, count_operations(rows, p->columns, p->depth));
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
