#include "engine/cpu/recurrent.h"

#include "engine/cpu/cells.h"
#include "engine/cpu/matmul.h"

struct sizes {
    enum cell cell;
    ptrdiff_t batch, steps, inputs, units;
    ptrdiff_t width;  /* of all the gates */
    ptrdiff_t rows;   /* records */
    ptrdiff_t record; /* floats in each; without a gradient to follow, only the gates */
};

/* Where each part of the scratch space starts, in floats. */
struct layout {
    size_t panels, recurrent, hidden, cell, products, records, end;
};

struct pass {
    struct sizes n;
    bool saves;
    const float *panels, *recurrent_bias;
    float *records, *recurrent, *hidden, *cell;
    float *sequence; /* or its gradient */
};

static struct sizes sizes_of(struct recurrent_params p, bool saves)
{
    ptrdiff_t units = p.units, width = p.gates * units;
    return (struct sizes){p.cell,
                          p.batch,
                          p.steps,
                          p.inputs,
                          units,
                          width,
                          (ptrdiff_t)p.batch * p.steps,
                          saves ? width + 2 * units : width};
}

static size_t aligned(ptrdiff_t floats)
{
    return ROUND_UP((size_t)floats, 16);
}

static struct layout layout_of(const struct team *team, struct sizes n, bool forward, bool saves)
{
    size_t products = multiply_scratch_floats(team, n.rows, n.width, n.inputs);
    if (!forward) {
        size_t for_x = multiply_scratch_floats(team, n.rows, n.inputs, n.width);
        size_t for_weights =
            multiply_scratch_floats(team, GREATER(n.inputs, n.units), n.width, n.rows);
        products = GREATER(for_x, for_weights);
    }
    struct layout at = {0};
    at.recurrent = forward ? packed_floats(n.units, n.width) : packed_floats(n.width, n.units);
    at.hidden = at.recurrent + aligned(n.batch * n.width);
    at.cell = at.hidden + aligned(n.batch * n.units);
    at.products = at.cell + aligned(n.batch * n.units);
    at.records = at.products + products;
    at.end = at.records + (saves ? 0 : (size_t)(n.rows * n.record));
    return at;
}

void prepare_recurrent(const struct team *team, struct instruction *instruction)
{
    bool forward = instruction->kind == INSTRUCTION_RECURRENT;
    struct value *saved = instruction->operands[forward ? FORWARD_SAVED : (int)BACKWARD_SAVED];
    struct sizes n = sizes_of(instruction->params.recurrent, saved);
    if (saved)
        saved->block.bytes = (size_t)(n.rows * n.record) * sizeof(float);
    instruction->scratch.bytes = layout_of(team, n, forward, saved).end * sizeof(float);
}

static struct pass begin_pass(struct sizes n, struct layout at, float *scratch, float *saved)
{
    return (struct pass){.n = n,
                         .saves = saved != NULL,
                         .panels = scratch + at.panels,
                         .records = saved ? saved : scratch + at.records,
                         .recurrent = scratch + at.recurrent,
                         .hidden = scratch + at.hidden,
                         .cell = scratch + at.cell};
}

/* Either may be absent: no source means zeros. */
static void copy_state(struct sizes n, float *to, const float *from)
{
    size_t bytes = (size_t)(n.batch * n.units) * sizeof(float);
    if (to && from)
        memcpy(to, from, bytes);
    else if (to)
        memset(to, 0, bytes);
}

static struct cell_row row_of(const struct pass *pass, ptrdiff_t sample, ptrdiff_t step)
{
    const struct sizes *n = &pass->n;
    return (struct cell_row){n->units, pass->records + (sample * n->steps + step) * n->record,
                             pass->recurrent + sample * n->width, pass->hidden + sample * n->units,
                             pass->cell + sample * n->units};
}

static void run_time_loop(struct team *team, const struct pass *pass,
                          void (*loop)(const void *context, struct share share))
{
    struct sizes n = pass->n;
    double operations = (double)n.rows * (double)n.width * (2.0 * (double)n.units + 100);
    team_run(team, team_shares(team, n.batch, operations), n.batch, loop, pass);
}

static void forward_loop(const void *context, struct share share)
{
    const struct pass *pass = context;
    struct sizes n = pass->n;
    struct cell_row first = row_of(pass, share.first, 0);
    struct product recurrent = {.rows = share.end - share.first,
                                .columns = n.width,
                                .depth = n.units,
                                .left = {first.hidden, n.units, 1},
                                .right = {.data = pass->panels},
                                .start = {pass->recurrent_bias, 0, 1},
                                .out = first.recurrent,
                                .out_stride = n.width};
    for (ptrdiff_t step = 0; step < n.steps; step++) {
        multiply_packed(&recurrent);
        for (ptrdiff_t sample = share.first; sample < share.end; sample++) {
            struct cell_row row = row_of(pass, sample, step);
            if (n.cell == CELL_LSTM)
                ALONG_ROW(n.units, lstm_forward, row, pass->saves);
            else
                ALONG_ROW(n.units, gru_forward, row, pass->saves);
            if (pass->sequence)
                memcpy(pass->sequence + (sample * n.steps + step) * n.units, row.hidden,
                       (size_t)n.units * sizeof(float));
        }
    }
}

void recurrent_forward(struct team *team, struct recurrent_params params, float *const *operands,
                       float *scratch)
{
    float *saved = operands[FORWARD_SAVED], *bias = operands[FORWARD_BIAS];
    struct sizes n = sizes_of(params, saved);
    struct layout at = layout_of(team, n, true, saved);
    struct pass pass = begin_pass(n, at, scratch, saved);
    pass.recurrent_bias = n.cell == CELL_GRU ? bias + n.width : NULL;
    pass.sequence = operands[FORWARD_SEQUENCE];
    struct product projection = {.rows = n.rows,
                                 .columns = n.width,
                                 .depth = n.inputs,
                                 .left = {operands[FORWARD_X], n.inputs, 1},
                                 .right = {operands[FORWARD_KERNEL], n.width, 1},
                                 .start = {bias, 0, 1},
                                 .out = pass.records,
                                 .out_stride = n.record};
    multiply(team, &projection, scratch + at.products);
    pack_panels(scratch + at.panels,
                (struct matrix){operands[FORWARD_RECURRENT_KERNEL], n.width, 1}, n.units, n.width);
    copy_state(n, pass.hidden, operands[FORWARD_FIRST_HIDDEN]);
    copy_state(n, pass.cell, operands[FORWARD_FIRST_CELL]);
    run_time_loop(team, &pass, forward_loop);
    copy_state(n, operands[FORWARD_HIDDEN], pass.hidden);
    copy_state(n, operands[FORWARD_CELL], pass.cell);
}

static void backward_loop(const void *context, struct share share)
{
    const struct pass *pass = context;
    struct sizes n = pass->n;
    struct cell_row first = row_of(pass, share.first, 0);
    struct product recurrent = {.rows = share.end - share.first,
                                .columns = n.units,
                                .depth = n.width,
                                .left = {first.recurrent, n.width, 1},
                                .right = {.data = pass->panels},
                                .start = {first.hidden, n.units, 1},
                                .out = first.hidden,
                                .out_stride = n.units};
    for (ptrdiff_t step = n.steps - 1; step >= 0; step--) {
        for (ptrdiff_t sample = share.first; sample < share.end; sample++) {
            struct cell_row row = row_of(pass, sample, step);
            for (ptrdiff_t unit = 0; pass->sequence && unit < n.units; unit++)
                row.hidden[unit] += pass->sequence[(sample * n.steps + step) * n.units + unit];
            if (n.cell == CELL_LSTM)
                ALONG_ROW(n.units, lstm_backward, row);
            else
                ALONG_ROW(n.units, gru_backward, row);
        }
        multiply_packed(&recurrent);
    }
}

/* Some gates' part of a weight gradient: `inputs` transposed, times those blocks of the records. */
static void weight_gradient(struct team *team, const struct pass *pass, float *out,
                            struct matrix inputs, ptrdiff_t input_width, int block, int blocks,
                            float *scratch)
{
    struct sizes n = pass->n;
    struct product product = {.rows = input_width,
                              .columns = blocks * n.units,
                              .depth = n.rows,
                              .left = {inputs.data, 1, inputs.row_stride},
                              .right = {pass->records + block * n.units, n.record, 1},
                              .out = out,
                              .out_stride = n.width};
    multiply(team, &product, scratch);
}

static void parameter_gradients(struct team *team, const struct pass *pass, int gates,
                                float *const *operands, float *scratch)
{
    struct sizes n = pass->n;
    float *dkernel = operands[BACKWARD_DKERNEL], *dbias = operands[BACKWARD_DBIAS];
    float *drecurrent = operands[BACKWARD_DRECURRENT_KERNEL];
    struct matrix x = {operands[BACKWARD_X], n.inputs, 1};
    struct matrix previous = {pass->records + n.record - n.units, n.record, 1};
    bool gru = n.cell == CELL_GRU;
    if (dkernel)
        weight_gradient(team, pass, dkernel, x, n.inputs, 0, gates, scratch);
    if (drecurrent)
        weight_gradient(team, pass, drecurrent, previous, n.units, 0, gru ? 2 : gates, scratch);
    if (drecurrent && gru)
        weight_gradient(team, pass, drecurrent + 2 * n.units, previous, n.units, 3, 1, scratch);
    if (dbias)
        sum_rows(team, dbias, (struct matrix){pass->records, n.record, 1}, n.rows, n.width);
    if (dbias && gru) {
        memcpy(dbias + n.width, dbias, (size_t)(2 * n.units) * sizeof(float));
        sum_rows(team, dbias + n.width + 2 * n.units,
                 (struct matrix){pass->records + 3 * n.units, n.record, 1}, n.rows, n.units);
    }
}

void recurrent_backward(struct team *team, struct recurrent_params params, float *const *operands,
                        float *scratch)
{
    struct sizes n = sizes_of(params, true);
    struct layout at = layout_of(team, n, false, true);
    struct pass pass = begin_pass(n, at, scratch, operands[BACKWARD_SAVED]);
    pass.sequence = operands[BACKWARD_DSEQUENCE];
    pack_panels(scratch + at.panels,
                (struct matrix){operands[BACKWARD_RECURRENT_KERNEL], 1, n.width}, n.width, n.units);
    copy_state(n, pass.hidden, operands[BACKWARD_DHIDDEN]);
    copy_state(n, pass.cell, operands[BACKWARD_DCELL]);
    run_time_loop(team, &pass, backward_loop);
    copy_state(n, operands[BACKWARD_DFIRST_HIDDEN], pass.hidden);
    copy_state(n, operands[BACKWARD_DFIRST_CELL], pass.cell);
    parameter_gradients(team, &pass, params.gates, operands, scratch + at.products);
    struct product dx = {.rows = n.rows,
                         .columns = n.inputs,
                         .depth = n.width,
                         .left = {pass.records, n.record, 1},
                         .right = {operands[BACKWARD_KERNEL], 1, n.width},
                         .out = operands[BACKWARD_DX],
                         .out_stride = n.inputs};
    if (dx.out)
        multiply(team, &dx, scratch + at.products);
}
