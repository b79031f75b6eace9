#include "engine/backend/cpu/recurrent/recurrent_loop.h"

#include "engine/backend/cpu/recurrent/cells.h"

/* What reading a weight for one or two rows is worth. */
#define OPERATIONS_PER_WEIGHT 8.0

/* The visits of one depth, for `count` neighbouring slots. */
struct slice {
    const struct pass *pass;
    ptrdiff_t count;
    const struct visit *visits;
    float *records, *hidden, *cell, *dropped;
    const float *inputs;
    bool skips_products;   /* with the recurrent kernel */
    bool odd;              /* every other step reads the panels from right to left */
    struct lookahead next; /* the records of the step that follows */
};

#define FOR_EACH_ROW(function)                                                                     \
    for (ptrdiff_t i = 0; i < slice->count; i++) {                                                 \
        struct cell_row row = {units,                                                              \
                               saves,                                                              \
                               slice->records + i * slice->pass->record,                           \
                               slice->hidden + i * units,                                          \
                               slice->cell + i * units,                                            \
                               slice->dropped + i * units};                                        \
        ALONG_ROW(units, function, row, functions);                                                \
    }

ALWAYS_INLINE void run_cells_with(const struct slice *slice, enum cell_stage stage,
                                  struct cell_functions functions)
{
    const ptrdiff_t units = slice->pass->p.units;
    const bool saves = slice->pass->saves, forward = stage == STAGE_FORWARD;
    const enum cell cell = slice->pass->p.cell;
    if (stage == STAGE_RESET_FORWARD) {
        FOR_EACH_ROW(reset_forward)
    } else if (stage == STAGE_RESET_BACKWARD) {
        FOR_EACH_ROW(reset_backward)
    } else if (cell == CELL_LSTM && forward) {
        FOR_EACH_ROW(lstm_cell_forward)
        FOR_EACH_ROW(lstm_output_forward)
    } else if (cell == CELL_LSTM) {
        FOR_EACH_ROW(lstm_backward)
    } else if (cell == CELL_GRU && forward) {
        FOR_EACH_ROW(gru_forward)
    } else if (cell == CELL_GRU) {
        FOR_EACH_ROW(gru_backward)
    } else if (cell == CELL_GRU_RESET_BEFORE && forward) {
        FOR_EACH_ROW(candidate_forward)
    } else if (cell == CELL_GRU_RESET_BEFORE) {
        FOR_EACH_ROW(gru_candidate_backward)
    } else if (forward) {
        FOR_EACH_ROW(simple_forward)
    } else {
        FOR_EACH_ROW(simple_backward)
    }
}

static void run_cells(const struct slice *slice, enum cell_stage stage)
{
    struct recurrent_params p = slice->pass->p;
    int usual = p.activation == ACTIVATION_relu ? ACTIVATION_relu : ACTIVATION_tanh;
    if (p.activation == usual && p.gate_activation == ACTIVATION_sigmoid)
        run_cells_with(slice, stage, (struct cell_functions){true, usual, ACTIVATION_sigmoid});
    else
        run_cells_with(slice, stage,
                       (struct cell_functions){false, p.activation, p.gate_activation});
}

/* A run's columns of the recurrent kernel, transposed for going backward, as a right operand. */
static struct product with_kernel(const struct pass *pass, int run)
{
    ptrdiff_t units = pass->p.units, width = pass->runs[run].count * units;
    const float *corner = pass->recurrent_kernel + pass->runs[run].first * units;
    return (struct product){.columns = pass->forward ? width : units,
                            .depth = pass->forward ? units : width,
                            .right = pass->forward ? (struct matrix){corner, pass->width, 1}
                                                   : (struct matrix){corner, 1, pass->width},
                            .rounds = pass->rounds_state};
}

/* Where a run's part of the recurrent kernel is packed. */
static size_t panels_before(const struct pass *pass, int run)
{
    size_t floats = 0;
    for (int i = 0; i < run; i++) {
        ptrdiff_t units = pass->p.units, width = pass->runs[i].count * units;
        floats += packed_floats(panel_lines(pass->forward ? units : width, pass->rounds_state),
                                pass->forward ? width : units);
    }
    return floats;
}

size_t panel_floats(const struct pass *pass)
{
    if (pass->unpacked)
        return 0;
    return panels_before(pass, pass->run_count) +
           (pass->projects || pass->was_packed ? packed_floats(pass->p.inputs, pass->width) : 0);
}

float *input_panels(const struct pass *pass)
{
    return pass->panels + panels_before(pass, pass->run_count);
}

static int panel_shares(const struct pass *pass, int run)
{
    ptrdiff_t width = (ptrdiff_t)pass->runs[run].count * pass->p.units;
    if (!pass->shares_panels)
        return 1;
    return team_shares(pass->team, DIVIDE_UP(width, PANEL_WIDTH),
                       OPERATIONS_PER_WEIGHT * (double)width * pass->p.units);
}

void pack_kernels(const struct pass *pass)
{
    if (pass->projects || pass->was_packed)
        pack_right(input_panels(pass), &(struct product){.columns = pass->width,
                                                         .depth = pass->p.inputs,
                                                         .right = {pass->kernel, pass->width, 1},
                                                         .rounds = pass->rounds_inputs});
    for (int i = 0; i < pass->run_count && (pass->p.steps > 1 || !pass->skips_first); i++) {
        struct product product = with_kernel(pass, i);
        pack_by_panels(pass->team, panel_shares(pass, i), pass->panels + panels_before(pass, i),
                       &product);
    }
}

/* Multiplies each row by a gate's dropout factors. */
static void apply_factors(const struct slice *slice, int gate, float *to, struct matrix from,
                          bool adds)
{
    const struct pass *pass = slice->pass;
    ptrdiff_t units = pass->p.units;
    for (ptrdiff_t i = 0; i < slice->count; i++)
        scale_row(to + i * units, from.data + i * from.row_stride,
                  factors_of(pass->hidden_factors, pass->p, slice->visits[i].sample, gate, units),
                  adds, units);
}

/* A run's part of what is fetched for the next step, in proportion to its work. */
static struct lookahead ahead_of(const struct slice *slice, struct gate_run run)
{
    struct lookahead ahead = slice->next;
    if (ahead.rows == 0)
        return ahead;
    ptrdiff_t first = ahead.rows * run.first / slice->pass->p.gates;
    ahead.rows = ahead.rows * (run.first + run.count) / slice->pass->p.gates - first;
    ahead.data += first * ahead.row_stride;
    return ahead;
}

/* Gives the product its right operand. */
static void multiply_by_kernel(const struct slice *slice, int index, struct product *product)
{
    const struct pass *pass = slice->pass;
    if (pass->unpacked) {
        product->right = with_kernel(pass, index).right;
        multiply(pass->team, product, pass->products);
        return;
    }
    product->rounds = pass->rounds_state;
    product->right.data = pass->panels + panels_before(pass, index);
    if (pass->shares_panels)
        multiply_by_panels(pass->team, panel_shares(pass, index), product, slice->odd);
    else
        multiply_packed(product, slice->odd, ahead_of(slice, pass->runs[index]));
}

static void project(const struct slice *slice)
{
    const struct pass *pass = slice->pass;
    multiply_packed(&(struct product){.rows = slice->count,
                                      .columns = pass->width,
                                      .depth = pass->p.inputs,
                                      .left = {slice->inputs, pass->p.inputs, 1},
                                      .right = {.data = input_panels(pass)},
                                      .start = {pass->bias, 0, 1},
                                      .out = slice->records,
                                      .out_stride = pass->record,
                                      .rounds = pass->rounds_inputs},
                    false, (struct lookahead){0});
}

static void multiply_forward(const struct slice *slice, int index)
{
    const struct pass *pass = slice->pass;
    struct gate_run run = pass->runs[index];
    ptrdiff_t units = pass->p.units;
    float *out = slice->records + run.block * units;
    struct product product = {.rows = slice->count,
                              .columns = run.count * units,
                              .depth = units,
                              .left = {slice->hidden, units, 1},
                              .start = {out, pass->record, 1},
                              .out = out,
                              .out_stride = pass->record};
    if (run.block != run.first)
        product.start = (struct matrix){pass->term_bias, 0, 1};
    if (run.source != previous_hidden_block(pass->p)) {
        run_cells(slice, STAGE_RESET_FORWARD);
        product.left = (struct matrix){slice->records + run.source * units, pass->record, 1};
    }
    if (pass->hidden_factors) {
        apply_factors(slice, run.first, slice->dropped, product.left, false);
        product.left = (struct matrix){slice->dropped, units, 1};
    }
    multiply_by_kernel(slice, index, &product);
}

/* With no product to add to it, a GRU's recurrent term is its bias. */
static void start_terms(const struct slice *slice)
{
    const struct pass *pass = slice->pass;
    size_t bytes = (size_t)pass->p.units * sizeof(float);
    for (ptrdiff_t i = 0; i < slice->count; i++) {
        float *term = slice->records + i * pass->record + (ptrdiff_t)GRU_TERM * pass->p.units;
        if (pass->term_bias)
            memcpy(term, pass->term_bias, bytes);
        else
            memset(term, 0, bytes);
    }
}

static void step_forward(const struct slice *slice)
{
    const struct pass *pass = slice->pass;
    ptrdiff_t units = pass->p.units;
    if (pass->projects)
        project(slice);
    if (slice->skips_products && pass->p.cell == CELL_GRU)
        start_terms(slice);
    for (int run = 0; run < pass->run_count && !slice->skips_products; run++)
        multiply_forward(slice, run);
    run_cells(slice, STAGE_FORWARD);
    for (ptrdiff_t i = 0; pass->sequence && i < slice->count; i++)
        for (ptrdiff_t k = 0; k < slice->visits[i].outputs; k++)
            scale_row(pass->sequence + (slice->visits[i].output_row + k) * units,
                      slice->hidden + i * units, NULL, false, units);
}

static void multiply_backward(const struct slice *slice, int index)
{
    const struct pass *pass = slice->pass;
    struct gate_run run = pass->runs[index];
    ptrdiff_t units = pass->p.units;
    bool through_reset = run.source != previous_hidden_block(pass->p);
    bool direct = !through_reset && !pass->hidden_factors;
    struct product product = {.rows = slice->count,
                              .columns = units,
                              .depth = run.count * units,
                              .left = {slice->records + run.block * units, pass->record, 1},
                              .start = {direct ? slice->hidden : NULL, units, 1},
                              .out = direct ? slice->hidden : slice->dropped,
                              .out_stride = units};
    /* A lone sample waits for the panels, so it begins with the lines that it read last. Going
     * forward it does not, so that a sample's result is the same in a batch of any size. */
    product.from_last = pass->p.batch == 1 && slice->odd;
    multiply_by_kernel(slice, index, &product);
    if (pass->hidden_factors)
        apply_factors(slice, run.first, through_reset ? slice->dropped : slice->hidden,
                      (struct matrix){slice->dropped, units, 1}, !through_reset);
    if (through_reset)
        run_cells(slice, STAGE_RESET_BACKWARD);
}

static void step_backward(const struct slice *slice)
{
    const struct pass *pass = slice->pass;
    ptrdiff_t units = pass->p.units;
    for (ptrdiff_t i = 0; pass->sequence && i < slice->count; i++)
        for (ptrdiff_t k = 0; k < slice->visits[i].outputs; k++)
            scale_row(slice->hidden + i * units,
                      pass->sequence + (slice->visits[i].output_row + k) * units, NULL, true,
                      units);
    run_cells(slice, STAGE_BACKWARD);
    for (int run = pass->run_count - 1; run >= 0 && !slice->skips_products; run--)
        multiply_backward(slice, run);
}

struct time_loop {
    const struct pass *pass;
    int shares;
};

/* Shares have about as many visits each. Slots with none belong to no share. */
static ptrdiff_t first_slot(const struct time_loop *loop, int share)
{
    const struct order *order = &loop->pass->order;
    ptrdiff_t slot = 0;
    for (int64_t visits = 0; visits * loop->shares < (int64_t)order->rows * share; slot++)
        visits += order->lengths[slot];
    return slot;
}

/* The records of one depth, for the slots from `first` up to `end`, as short rows. */
static struct lookahead records_at(const struct pass *pass, const int32_t *rows, ptrdiff_t first,
                                   ptrdiff_t end)
{
    ptrdiff_t floats = (LESSER(end, rows[1] - rows[0]) - first) * pass->record;
    return (struct lookahead){pass->records + (rows[0] + first) * pass->record, CACHE_LINE_FLOATS,
                              floats / CACHE_LINE_FLOATS, CACHE_LINE_FLOATS};
}

static void run_share(const void *context, struct share share)
{
    const struct time_loop *loop = context;
    const struct pass *pass = loop->pass;
    ptrdiff_t first = first_slot(loop, share.index), end = first_slot(loop, share.index + 1);
    ptrdiff_t length = first < end ? pass->order.lengths[first] : 0, state = first * pass->p.units;
    bool reuses = reuses_records(pass);
    for (ptrdiff_t i = 0; i < length; i++) {
        const int32_t *rows = pass->order.first_rows + (pass->forward ? i : length - 1 - i);
        struct slice slice = {pass,
                              LESSER(end, rows[1] - rows[0]) - first,
                              pass->order.visits + rows[0] + first,
                              pass->records + ((reuses ? 0 : rows[0]) + first) * pass->record,
                              pass->hidden + state,
                              pass->cell + state,
                              pass->dropped + state,
                              pass->projects ? pass->inputs + (rows[0] + first) * pass->p.inputs
                                             : NULL,
                              pass->skips_first && rows == pass->order.first_rows,
                              i % 2,
                              {.data = pass->records}};
        if (i + 1 < length && slice.count > MAX_UNPACKED_ROWS && !reuses)
            slice.next = records_at(pass, pass->forward ? rows + 1 : rows - 1, first, end);
        if (pass->forward)
            step_forward(&slice);
        else
            step_backward(&slice);
    }
}

void run_time_loop(const struct pass *pass)
{
    if (!pass->unpacked && !pass->was_packed)
        pack_kernels(pass);
    if (pass->unpacked || pass->shares_panels) {
        run_share(&(struct time_loop){pass, 1}, (struct share){0});
        return;
    }
    double operations =
        (double)pass->order.rows * (double)pass->width * (2.0 * pass->p.units + 100);
    struct time_loop loop = {pass, team_shares_now(pass->team, pass->p.batch, operations)};
    team_run(pass->team, loop.shares, loop.shares, run_share, &loop);
}
