#include "engine/cpu/matmul.h"

/* Six rows of two vectors leave three of sixteen registers for the operands. */
#define TILE_ROWS 6
#define MAX_TILE_PANELS 4
/* A panel of this depth stays in the first-level cache, and both blocks in the second. */
#define BLOCK_DEPTH ((ptrdiff_t)256)
#define BLOCK_ROWS ((ptrdiff_t)96)
#define BLOCK_COLUMNS ((ptrdiff_t)256)

static struct matrix from_corner(struct matrix matrix, ptrdiff_t row, ptrdiff_t column)
{
    if (matrix.data)
        matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

static void pack_panel(float *panel, struct matrix right, ptrdiff_t depth, ptrdiff_t width)
{
    if (width == PANEL_WIDTH && right.column_stride == 1) {
        for (ptrdiff_t k = 0; k < depth; k++)
            memcpy(panel + k * PANEL_WIDTH, right.data + k * right.row_stride,
                   PANEL_WIDTH * sizeof(float));
        return;
    }
    if (width < PANEL_WIDTH)
        memset(panel, 0, (size_t)(depth * PANEL_WIDTH) * sizeof(float));
    for (ptrdiff_t j = 0; j < width; j++)
        for (ptrdiff_t k = 0; k < depth; k++)
            panel[k * PANEL_WIDTH + j] = right.data[k * right.row_stride + j * right.column_stride];
}

void pack_panels(float *panels, struct matrix right, ptrdiff_t depth, ptrdiff_t columns)
{
    for (ptrdiff_t j = 0; j < columns; j += PANEL_WIDTH)
        pack_panel(panels + j * depth, from_corner(right, 0, j), depth,
                   LESSER(PANEL_WIDTH, columns - j));
}

/* The register tile: `rows` by `panels` whole panels, both constants, at the corner of `p`. */
ALWAYS_INLINE void multiply_tile(const struct product *p, const int rows, const int panels)
{
    const int vectors = 2 * panels;
    vector sums[TILE_ROWS][2 * MAX_TILE_PANELS];
#pragma GCC unroll 8
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 8
        for (int v = 0; v < vectors; v++)
            sums[i][v] = p->start.data
                             ? load(p->start.data + i * p->start.row_stride + v * LANES, LANES)
                             : (vector){0};
    const float *left = p->left.data, *right = p->right.data;
    const ptrdiff_t depth = p->depth, row_stride = p->left.row_stride;
    const ptrdiff_t column_stride = p->left.column_stride;
    for (ptrdiff_t k = 0; k < depth; k++, left += column_stride, right += PANEL_WIDTH) {
#pragma GCC unroll 8
        for (int i = 0; i < rows; i++)
#pragma GCC unroll 8
            for (int v = 0; v < vectors; v++)
                sums[i][v] += left[i * row_stride] *
                              load(right + v / 2 * depth * PANEL_WIDTH + v % 2 * LANES, LANES);
    }
    float *out = p->out;
    const ptrdiff_t out_stride = p->out_stride;
#pragma GCC unroll 8
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 8
        for (int v = 0; v < vectors; v++)
            store(out + i * out_stride + v * LANES, sums[i][v], LANES);
}

static void multiply_whole_panels(const struct product *p)
{
    switch (p->columns > PANEL_WIDTH ? -p->rows : p->rows) {
    case -1:
        multiply_tile(p, 1, MAX_TILE_PANELS);
        break;
    case -2:
        multiply_tile(p, 2, MAX_TILE_PANELS / 2);
        break;
    case 1:
        multiply_tile(p, 1, 1);
        break;
    case 2:
        multiply_tile(p, 2, 1);
        break;
    case 3:
        multiply_tile(p, 3, 1);
        break;
    case 4:
        multiply_tile(p, 4, 1);
        break;
    case 5:
        multiply_tile(p, 5, 1);
        break;
    default:
        multiply_tile(p, TILE_ROWS, 1);
    }
}

/* Goes through a full-width copy, so that the tile needs no edge of its own. */
static void multiply_partial_panel(const struct product *p)
{
    float tile[TILE_ROWS][PANEL_WIDTH] = {0};
    size_t bytes = (size_t)p->columns * sizeof(float);
    for (ptrdiff_t i = 0; p->start.data && i < p->rows; i++)
        memcpy(tile[i], p->start.data + i * p->start.row_stride, bytes);
    struct product whole = *p;
    whole.start = (struct matrix){tile[0], PANEL_WIDTH, 1};
    whole.out = tile[0];
    whole.out_stride = PANEL_WIDTH;
    multiply_whole_panels(&whole);
    for (ptrdiff_t i = 0; i < p->rows; i++)
        memcpy(p->out + i * p->out_stride, tile[i], bytes);
}

void multiply_packed(const struct product *p)
{
    /* One or two rows take several panels at once, to keep enough sums in flight. */
    ptrdiff_t widest = p->rows <= 2 ? MAX_TILE_PANELS / p->rows * PANEL_WIDTH : PANEL_WIDTH;
    /* Tiles of nearly equal height, since a short one runs at half speed. */
    ptrdiff_t tiles = DIVIDE_UP(p->rows, TILE_ROWS);
    ptrdiff_t height = p->rows / tiles, taller = p->rows % tiles;
    struct product tile = *p;
    for (ptrdiff_t j = 0; j < p->columns; j += tile.columns) {
        tile.columns = p->columns - j >= widest ? widest : LESSER(PANEL_WIDTH, p->columns - j);
        tile.right.data = p->right.data + j * p->depth;
        for (ptrdiff_t t = 0, i = 0; t < tiles; t++, i += tile.rows) {
            tile.rows = height + (t < taller);
            tile.left.data = p->left.data + i * p->left.row_stride;
            tile.start.data = from_corner(p->start, i, j).data;
            tile.out = p->out + i * p->out_stride + j;
            if (tile.columns < PANEL_WIDTH)
                multiply_partial_panel(&tile);
            else
                multiply_whole_panels(&tile);
        }
    }
}

/* A transposed left operand is gathered, since its steps in depth may be pages apart. */
static struct matrix gather_left(float *block, struct matrix left, ptrdiff_t rows, ptrdiff_t depth)
{
    if (left.column_stride == 1)
        return left;
    for (ptrdiff_t k = 0; k < depth; k++)
        memcpy(block + k * rows, left.data + k * left.column_stride, (size_t)rows * sizeof(float));
    return (struct matrix){block, 1, rows};
}

static void multiply_in_blocks(const struct product *p, float *scratch)
{
    for (ptrdiff_t j = 0; j < p->columns; j += BLOCK_COLUMNS) {
        for (ptrdiff_t k = 0; k < p->depth; k += BLOCK_DEPTH) {
            struct product block = {.columns = LESSER(BLOCK_COLUMNS, p->columns - j),
                                    .depth = LESSER(BLOCK_DEPTH, p->depth - k),
                                    .right = {.data = scratch},
                                    .out_stride = p->out_stride};
            pack_panels(scratch, from_corner(p->right, k, j), block.depth, block.columns);
            float *gathered = scratch + packed_floats(block.depth, block.columns);
            for (ptrdiff_t i = 0; i < p->rows; i += BLOCK_ROWS) {
                block.rows = LESSER(BLOCK_ROWS, p->rows - i);
                block.left =
                    gather_left(gathered, from_corner(p->left, i, k), block.rows, block.depth);
                block.out = p->out + i * p->out_stride + j;
                block.start = k == 0 ? from_corner(p->start, i, j)
                                     : (struct matrix){block.out, p->out_stride, 1};
                multiply_packed(&block);
            }
        }
    }
}

static size_t share_floats(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth)
{
    depth = LESSER(depth, BLOCK_DEPTH);
    return packed_floats(depth, LESSER(columns, BLOCK_COLUMNS)) +
           packed_floats(depth, LESSER(rows, BLOCK_ROWS));
}

/* The longer side is divided, in rows or in whole panels. */
static int64_t items_to_share(ptrdiff_t rows, ptrdiff_t columns)
{
    return rows > columns ? rows : DIVIDE_UP(columns, PANEL_WIDTH);
}

static double count_operations(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth)
{
    return 2.0 * (double)rows * (double)columns * (double)depth;
}

size_t multiply_scratch_floats(const struct team *team, ptrdiff_t rows, ptrdiff_t columns,
                               ptrdiff_t depth)
{
    int shares = team_shares(team, GREATER(rows, columns), count_operations(rows, columns, depth));
    return (size_t)shares * share_floats(rows, columns, depth);
}

struct shared_product {
    const struct product *whole;
    float *scratch;
};

static void multiply_share(const void *context, struct share share)
{
    const struct shared_product *shared = context;
    struct product p = *shared->whole;
    float *scratch = shared->scratch + share.index * share_floats(p.rows, p.columns, p.depth);
    ptrdiff_t row = 0, column = 0;
    if (p.rows > p.columns) {
        row = share.first;
        p.rows = share.end - row;
    } else {
        column = share.first * PANEL_WIDTH;
        p.columns = LESSER(p.columns, share.end * PANEL_WIDTH) - column;
    }
    p.left = from_corner(p.left, row, 0);
    p.right = from_corner(p.right, 0, column);
    p.start = from_corner(p.start, row, column);
    p.out += row * p.out_stride + column;
    multiply_in_blocks(&p, scratch);
}

void multiply(struct team *team, const struct product *p, float *scratch)
{
    int64_t items = items_to_share(p->rows, p->columns);
    team_run(team, team_shares(team, items, count_operations(p->rows, p->columns, p->depth)), items,
             multiply_share, &(struct shared_product){p, scratch});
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
            for (ptrdiff_t i = first; i < LESSER(p->rows, first + BLOCK_DEPTH); i++)
                for (ptrdiff_t c = 0; c < width; c++)
                    run[c] += p->left.data[i * p->left.row_stride + j + c];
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
