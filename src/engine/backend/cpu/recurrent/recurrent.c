#include "engine/backend/cpu/recurrent/recurrent.h"

#include "engine/backend/cpu/recurrent/recurrent_loop.h"

/* Packing the recurrent kernel takes about as long as this many steps of a small batch. */
#define MAX_UNPACKED_STEPS 3
/* A kernel this large is worth sharing out at every step, when there are no rows to share. */
#define MIN_SHARED_FLOATS ((ptrdiff_t)1024 * 1024)
/* Going forward that changes no bit, and pays once the kernel outgrows one core's cache. */
#define MIN_SHARED_FORWARD_FLOATS ((ptrdiff_t)256 * 1024)
/* Over this many steps such a kernel repays packing, unless the copy crowds the last cache. */
#define MIN_SHARED_PANEL_STEPS 24
#define MAX_SHARED_PANEL_FLOATS ((ptrdiff_t)1536 * 1024)
/* A step projects its own inputs if it has rows enough to fill tiles, and both kernels stay in the
 * second-level cache or the first adds little to the other. */
#define MIN_PROJECTING_BATCH 8
#define MAX_CACHED_FLOATS ((ptrdiff_t)128 * 1024)
/* A kept copy adds to a step's memory, and a larger one would not stay in any cache. */
#define MAX_KEPT_FLOATS (4.0 * 1024 * 1024)
/* More rows of inputs than this do not stay in the cache from one panel to the next. */
#define MAX_ROWS_BY_PANELS 144

/* A pass, and what only the products outside its time loop use. */
struct layer {
    struct pass pass;
    const float *mask, *x, *input_factors;
    float *bias;                      /* of the projection */
    float *gathered, *gathered_block; /* a row for each record: of inputs, and of units */
};

/* Where each part of the scratch space starts, in floats. */
struct layout {
    size_t panels, order, hidden, cell, dropped, bias, gathered, gathered_block, products, records,
        end;
};

static struct pass plan_pass(const struct team *team, const struct instruction *instruction)
{
    struct recurrent_params p = instruction->params.recurrent;
    struct recurrent_form form = recurrent_form(instruction);
    bool forward = form.forward, saves = form.saved;
    struct pass pass = {
        .p = p, .forward = forward, .saves = saves, .was_packed = instruction->kept};
    pass.width = (ptrdiff_t)p.gates * p.units;
    pass.run_count = find_gate_runs(p, form.has_recurrent_dropout, pass.runs);
    ptrdiff_t rows =
        instruction->precision == PRECISION_BFLOAT16 ? (ptrdiff_t)p.batch * p.steps : 0;
    pass.rounds_state = repays_rounding(rows, p.units, p.units);
    pass.rounds_inputs = repays_rounding(rows, p.units, p.inputs);
    ptrdiff_t first_run_floats = (ptrdiff_t)pass.runs[0].count * p.units * p.units;
    bool is_large = pass.width * p.units >= MIN_SHARED_FLOATS ||
                    (forward && first_run_floats >= MIN_SHARED_FORWARD_FLOATS &&
                     team_shares(team, 2, INFINITY) > 1);
    pass.shares_panels = p.batch <= MAX_UNPACKED_ROWS && is_large && forward &&
                         p.steps >= MIN_SHARED_PANEL_STEPS &&
                         pass.width * p.units <= MAX_SHARED_PANEL_FLOATS;
    pass.unpacked = p.batch <= MAX_UNPACKED_ROWS && !pass.shares_panels &&
                    (p.steps <= MAX_UNPACKED_STEPS || is_large);
    pass.unpacked |=
        forward && p.steps <= MAX_UNPACKED_STEPS && p.batch <= MAX_IN_PLACE_ROWS / p.steps;
    /* Rounding packs the kernel, which had better be done once. */
    bool must_pack = pass.rounds_state || pass.was_packed;
    pass.shares_panels |= must_pack && p.batch <= MAX_UNPACKED_ROWS && is_large;
    pass.unpacked &= !must_pack;
    pass.projects =
        forward && !pass.unpacked && !form.has_input_dropout && p.batch >= MIN_PROJECTING_BATCH &&
        p.steps > 1 &&
        (pass.width * (p.inputs + p.units) <= MAX_CACHED_FLOATS || p.inputs <= p.units / 8);
    bool has_term = p.cell == CELL_GRU || p.cell == CELL_GRU_RESET_BEFORE;
    pass.record = saves ? record_floats(p) : pass.width + (has_term ? p.units : 0);
    return pass;
}

static size_t aligned(size_t floats)
{
    return ROUND_UP(floats, 16);
}

static struct layout layout_of(const struct team *team, const struct pass *pass,
                               bool has_recurrent_dropout)
{
    struct recurrent_params p = pass->p;
    ptrdiff_t rows = (ptrdiff_t)p.batch * p.steps, widest = GREATER(p.inputs, p.units);
    size_t products =
        multiply_scratch_floats(team, rows, pass->width, pass->unpacked ? widest : p.inputs);
    if (!pass->forward) {
        size_t for_x = multiply_scratch_floats(team, rows, p.inputs, pass->width);
        size_t for_weights = multiply_scratch_floats(team, widest, pass->width, rows);
        size_t for_state =
            pass->unpacked ? multiply_scratch_floats(team, p.batch, p.units, pass->width) : 0;
        products = GREATER(GREATER(for_x, for_weights), for_state);
    }
    size_t state = aligned((size_t)p.batch * p.units);
    struct layout at = {0};
    at.order = pass->was_packed ? 0 : aligned(panel_floats(pass));
    at.hidden = at.order + aligned(order_words(p));
    at.cell = at.hidden + state;
    at.dropped = at.cell + state;
    at.bias = at.dropped + (has_recurrent_dropout || p.cell == CELL_GRU_RESET_BEFORE ? state : 0);
    at.gathered = at.bias + (p.cell == CELL_GRU ? aligned(pass->width) : 0);
    at.gathered_block = at.gathered + aligned(rows * p.inputs);
    at.products =
        at.gathered_block + (has_recurrent_dropout && !pass->forward ? aligned(rows * p.units) : 0);
    at.records = at.products + aligned(products);
    ptrdiff_t records = pass->saves ? 0 : reuses_records(pass) ? p.batch : rows;
    at.end = at.records + (size_t)(records * pass->record);
    return at;
}

static bool is_constant_variable(struct value *value)
{
    return value_storage(value)->variable && !value_storage(value)->is_updated;
}

static bool keeps_weights(const struct instruction *instruction, struct recurrent_form form)
{
    struct recurrent_params p = instruction->params.recurrent;
    return form.forward && !form.saved && !form.has_recurrent_dropout && !form.has_input_dropout &&
           !instruction->loop && p.steps > MAX_UNPACKED_STEPS &&
           (double)p.gates * p.units * ((double)p.inputs + p.units) <= MAX_KEPT_FLOATS &&
           is_constant_variable(instruction->operands[FORWARD_KERNEL]) &&
           is_constant_variable(instruction->operands[FORWARD_RECURRENT_KERNEL]);
}

void prepare_recurrent(const struct team *team, struct instruction *instruction)
{
    struct recurrent_params p = instruction->params.recurrent;
    struct recurrent_form form = recurrent_form(instruction);
    instruction->kept = keeps_weights(instruction, form) ? &instruction->own_kept : NULL;
    struct pass pass = plan_pass(team, instruction);
    if (instruction->kept)
        instruction->kept->bytes = panel_floats(&pass) * sizeof(float);
    if (form.saved)
        form.saved->block.bytes = (size_t)p.batch * p.steps * pass.record * sizeof(float);
    instruction->scratch.bytes =
        layout_of(team, &pass, form.has_recurrent_dropout).end * sizeof(float);
}

/* Each thread then keeps to its own weights and records, and waits for the other only once. That
 * pays if the layers are equally long, and neither could use more than two threads. */
bool can_pair_recurrent(const struct team *team, const struct instruction *first,
                        const struct instruction *second)
{
    if (first->kind != second->kind ||
        (first->kind != INSTRUCTION_RECURRENT && first->kind != INSTRUCTION_RECURRENT_GRADIENT))
        return false;
    struct recurrent_params a = first->params.recurrent, b = second->params.recurrent;
    if (a.cell != b.cell || a.batch != b.batch || a.steps != b.steps || a.inputs != b.inputs ||
        a.units != b.units || first->precision != second->precision)
        return false;
    double weights = (double)a.gates * a.units * ((double)a.inputs + a.units);
    double operations = 2.0 * GREATER(a.batch, MIN_COUNTED_ROWS) * a.steps * weights;
    bool shares_steps = (ptrdiff_t)a.gates * a.units * a.units >= MIN_SHARED_FORWARD_FLOATS;
    return team_shares(team, 2, 2 * operations) == 2 &&
           team_shares(team, shares_steps ? MAX_THREADS : a.batch, operations) <= 2;
}

/* `inputs` are the operands from FORWARD_X on, which both instructions have. */
static struct layer begin_layer(const struct task *task, float *const *inputs, float *saved)
{
    struct team *team = task->team;
    struct recurrent_params p = task->instruction->params.recurrent;
    float *scratch = task->scratch;
    const float *hidden_factors = inputs[FORWARD_HIDDEN_FACTORS - FORWARD_X];
    const float *input_factors = inputs[FORWARD_INPUT_FACTORS - FORWARD_X];
    struct layer layer = {.pass = plan_pass(team, task->instruction),
                          .x = inputs[0],
                          .mask = inputs[FORWARD_MASK - FORWARD_X],
                          .input_factors = input_factors};
    struct layout at = layout_of(team, &layer.pass, hidden_factors);
    layer.pass.order = order_steps(p, layer.mask, (int32_t *)(scratch + at.order));
    layer.pass.recurrent_kernel = inputs[FORWARD_RECURRENT_KERNEL - FORWARD_X];
    layer.pass.hidden_factors = hidden_factors;
    layer.pass.records = saved ? saved : scratch + at.records;
    layer.pass.panels = task->kept ? task->kept : scratch + at.panels;
    layer.pass.hidden = scratch + at.hidden;
    layer.pass.cell = scratch + at.cell;
    layer.pass.dropped = scratch + at.dropped;
    layer.bias = scratch + at.bias;
    layer.gathered = scratch + at.gathered;
    layer.gathered_block = scratch + at.gathered_block;
    layer.pass.team = team;
    layer.pass.products = scratch + at.products;
    return layer;
}

static void clear(float *to, ptrdiff_t count)
{
    if (to)
        memset(to, 0, (size_t)count * sizeof(float));
}

/* From the order of samples to that of slots. No source means zeros. */
static void load_state(const struct pass *pass, float *to, const float *from)
{
    ptrdiff_t units = pass->p.units;
    if (!from)
        clear(to, pass->p.batch * units);
    for (ptrdiff_t slot = 0; from && slot < pass->p.batch; slot++)
        scale_row(to + slot * units, from + pass->order.samples[slot] * units, NULL, false, units);
}

static void store_state(const struct pass *pass, float *to, const float *from)
{
    ptrdiff_t units = pass->p.units;
    for (ptrdiff_t slot = 0; to && slot < pass->p.batch; slot++)
        scale_row(to + pass->order.samples[slot] * units, from + slot * units, NULL, false, units);
}

/* Whether a slot's last output is its final hidden state, rather than zeros. */
static bool ends_with_output(const struct layer *layer, ptrdiff_t slot)
{
    struct recurrent_params p = layer->pass.p;
    if (!layer->mask || !p.zeros_where_masked)
        return layer->pass.order.lengths[slot] > 0;
    return layer->mask[layer->pass.order.samples[slot] * p.steps + input_step(p, p.steps - 1)] != 0;
}

/* Moves rows into `gathered` or out of it, times one gate's dropout factors if there are any. */
struct move {
    const struct layer *layer;
    enum {
        GATHER_INPUTS,
        GATHER_BLOCK,
        SCATTER,
        SCATTER_AND_ADD
    } kind;
    int gate, block;
    float *dx;
};

static void move_share(const void *context, struct share share)
{
    const struct move *move = context;
    const struct layer *layer = move->layer;
    const struct pass *pass = &layer->pass;
    ptrdiff_t width = move->kind == GATHER_BLOCK ? pass->p.units : pass->p.inputs;
    for (ptrdiff_t row = share.first; row < share.end; row++) {
        struct visit visit = pass->order.visits[row];
        float *gathered =
            (move->kind == GATHER_BLOCK ? layer->gathered_block : layer->gathered) + row * width;
        const float *factors =
            factors_of(move->kind == GATHER_BLOCK ? pass->hidden_factors : layer->input_factors,
                       pass->p, visit.sample, move->gate, width);
        if (move->kind == GATHER_INPUTS)
            scale_row(gathered, layer->x + visit.input_row * width, factors, false, width);
        else if (move->kind == GATHER_BLOCK)
            scale_row(gathered, pass->records + row * pass->record + move->block * width, factors,
                      false, width);
        else
            scale_row(move->dx + visit.input_row * width, gathered, factors,
                      move->kind == SCATTER_AND_ADD, width);
    }
}

static void move_rows(struct move move)
{
    const struct pass *pass = &move.layer->pass;
    double width = move.kind == GATHER_BLOCK ? pass->p.units : pass->p.inputs;
    int shares =
        team_shares(pass->team, pass->order.rows, 16 * (double)pass->order.rows * (width + 8));
    team_run(pass->team, shares, pass->order.rows, move_share, &move);
}

/* How many gates see the same inputs. */
static int gates_together(const struct layer *layer)
{
    return layer->input_factors ? 1 : layer->pass.p.gates;
}

static void project_by_panels(const struct pass *pass, struct product product)
{
    double operations =
        2.0 * (double)product.rows * (double)product.columns * (double)product.depth;
    int shares = team_shares_now(pass->team, DIVIDE_UP(product.columns, PANEL_WIDTH), operations);
    product.right = (struct matrix){.data = input_panels(pass)};
    multiply_by_panels(pass->team, shares, &product, false);
}

/* A GRU's second bias joins the first, but for the part that the reset gate scales. */
static void project_inputs(struct layer *layer, const float *bias)
{
    struct pass *pass = &layer->pass;
    ptrdiff_t units = pass->p.units, inputs = pass->p.inputs;
    if (bias && pass->p.cell == CELL_GRU) {
        scale_row(layer->bias, bias, NULL, false, pass->width);
        scale_row(layer->bias, bias + pass->width, NULL, true, CANDIDATE * units);
        pass->term_bias = bias + pass->width + CANDIDATE * units;
        bias = layer->bias;
    }
    if (pass->projects) {
        move_rows((struct move){layer, .kind = GATHER_INPUTS});
        pass->inputs = layer->gathered;
        pass->bias = bias;
        return;
    }
    for (int gate = 0; gate < pass->p.gates; gate += gates_together(layer)) {
        move_rows((struct move){layer, GATHER_INPUTS, .gate = gate});
        struct product product = {.rows = pass->order.rows,
                                  .columns = gates_together(layer) * units,
                                  .depth = inputs,
                                  .left = {layer->gathered, inputs, 1},
                                  .right = {pass->kernel + gate * units, pass->width, 1},
                                  .start = {bias ? bias + gate * units : NULL, 0, 1},
                                  .out = pass->records + gate * units,
                                  .out_stride = pass->record,
                                  .rounds = pass->rounds_inputs};
        if (pass->was_packed && product.rows <= MAX_ROWS_BY_PANELS)
            project_by_panels(pass, product);
        else
            multiply(pass->team, &product, pass->products);
    }
}

void pack_recurrent(const struct task *task)
{
    struct pass pass = plan_pass(task->team, task->instruction);
    pass.team = task->team;
    pass.panels = task->kept;
    pass.kernel = task->operands[FORWARD_KERNEL];
    pass.recurrent_kernel = task->operands[FORWARD_RECURRENT_KERNEL];
    pack_kernels(&pass);
}

void recurrent_forward(const struct task *task)
{
    float *const *o = task->operands;
    struct layer layer = begin_layer(task, o + FORWARD_X, o[FORWARD_SAVED]);
    struct pass *pass = &layer.pass;
    struct recurrent_params p = pass->p;
    ptrdiff_t units = p.units;
    pass->sequence = o[FORWARD_SEQUENCE];
    pass->kernel = o[FORWARD_KERNEL];
    pass->skips_first = !o[FORWARD_FIRST_HIDDEN] && p.cell != CELL_GRU_RESET_BEFORE;
    if (layer.mask)
        clear(pass->sequence, units * p.batch * p.steps);
    if (pass->order.rows > 0)
        project_inputs(&layer, o[FORWARD_BIAS]);
    load_state(pass, pass->hidden, o[FORWARD_FIRST_HIDDEN]);
    load_state(pass, pass->cell, o[FORWARD_FIRST_CELL]);
    run_time_loop(pass);
    store_state(pass, o[FORWARD_HIDDEN], pass->hidden);
    store_state(pass, o[FORWARD_CELL], pass->cell);
    store_state(pass, o[FORWARD_LAST], pass->hidden);
    for (ptrdiff_t slot = 0; o[FORWARD_LAST] && slot < p.batch; slot++)
        if (!ends_with_output(&layer, slot))
            clear(o[FORWARD_LAST] + pass->order.samples[slot] * units, units);
}

/* A run's part of a weight gradient: `sources` transposed, times its blocks of the records. */
static struct product weight_gradient(const struct pass *pass, float *out, struct matrix sources,
                                      ptrdiff_t source_width, struct gate_run run, bool rounds)
{
    ptrdiff_t units = pass->p.units;
    return (struct product){.rows = source_width,
                            .columns = run.count * units,
                            .depth = pass->order.rows,
                            .left = {sources.data, 1, sources.row_stride},
                            .right = {pass->records + run.block * units, pass->record, 1},
                            .out = out + run.first * units,
                            .out_stride = pass->width,
                            .rounds = rounds};
}

static struct product kernel_gradient(const struct layer *layer, float *out, int gate, int count)
{
    ptrdiff_t inputs = layer->pass.p.inputs;
    return weight_gradient(&layer->pass, out, (struct matrix){layer->gathered, inputs, 1}, inputs,
                           (struct gate_run){gate, count, .block = gate},
                           layer->pass.rounds_inputs);
}

static struct product recurrent_kernel_gradient(const struct layer *layer, float *out,
                                                struct gate_run run)
{
    const struct pass *pass = &layer->pass;
    ptrdiff_t units = pass->p.units;
    struct matrix sources = {pass->records + run.source * units, pass->record, 1};
    if (pass->hidden_factors) {
        move_rows((struct move){layer, GATHER_BLOCK, .gate = run.first, .block = run.source});
        sources = (struct matrix){layer->gathered_block, units, 1};
    }
    return weight_gradient(pass, out, sources, units, run, pass->rounds_state);
}

/* Reads `count` blocks of the records once, for the group's products and for a bias. */
static void read_blocks(const struct pass *pass, struct product_group *group, int block, int count,
                        float *dbias)
{
    ptrdiff_t units = pass->p.units;
    group->column_sums = dbias;
    if (group->count > 0)
        multiply_group(pass->team, group, pass->products);
    else if (dbias)
        sum_rows(pass->team, dbias, (struct matrix){pass->records + block * units, pass->record, 1},
                 pass->order.rows, count * units);
    group->count = 0;
}

/* Any of the three may be absent. */
static void weight_gradients(const struct layer *layer, float *dkernel, float *drecurrent,
                             float *dbias)
{
    const struct pass *pass = &layer->pass;
    ptrdiff_t units = pass->p.units;
    if (dkernel && !layer->input_factors)
        move_rows((struct move){layer, .kind = GATHER_INPUTS});
    for (int i = 0; i < pass->run_count; i++) {
        struct gate_run run = pass->runs[i];
        struct product_group group = {0};
        float *run_dbias = dbias ? dbias + run.first * units : NULL;
        if (drecurrent)
            group.products[group.count++] = recurrent_kernel_gradient(layer, drecurrent, run);
        if (run.block != run.first)
            read_blocks(pass, &group, run.block, run.count, dbias ? run_dbias + pass->width : NULL);
        if (group.count > 0 && pass->rounds_state != pass->rounds_inputs)
            read_blocks(pass, &group, run.block, run.count, NULL);
        if (dkernel && !layer->input_factors)
            group.products[group.count++] = kernel_gradient(layer, dkernel, run.first, run.count);
        read_blocks(pass, &group, run.first, run.count, run_dbias);
    }
    if (dbias && pass->p.cell == CELL_GRU)
        scale_row(dbias + pass->width, dbias, NULL, false, CANDIDATE * units);
    for (int gate = 0; dkernel && layer->input_factors && gate < pass->p.gates; gate++) {
        move_rows((struct move){layer, GATHER_INPUTS, .gate = gate});
        struct product product = kernel_gradient(layer, dkernel, gate, 1);
        multiply(pass->team, &product, pass->products);
    }
}

static void input_gradient(const struct layer *layer, const float *kernel, float *dx)
{
    const struct pass *pass = &layer->pass;
    ptrdiff_t units = pass->p.units, inputs = pass->p.inputs;
    int count = gates_together(layer);
    for (int gate = 0; gate < pass->p.gates; gate += count) {
        struct product product = {.rows = pass->order.rows,
                                  .columns = inputs,
                                  .depth = count * units,
                                  .left = {pass->records + gate * units, pass->record, 1},
                                  .right = {kernel + gate * units, 1, pass->width},
                                  .out = layer->gathered,
                                  .out_stride = inputs,
                                  .rounds = pass->rounds_inputs};
        multiply(pass->team, &product, pass->products);
        move_rows((struct move){layer, gate == 0 ? SCATTER : SCATTER_AND_ADD, gate, .dx = dx});
    }
}

void recurrent_backward(const struct task *task)
{
    float *const *o = task->operands;
    struct layer layer = begin_layer(task, o + BACKWARD_X, o[BACKWARD_SAVED]);
    struct pass *pass = &layer.pass;
    struct recurrent_params p = pass->p;
    ptrdiff_t units = p.units;
    pass->sequence = o[BACKWARD_DSEQUENCE];
    pass->skips_first = !o[BACKWARD_DFIRST_HIDDEN] && p.cell != CELL_GRU_RESET_BEFORE;
    load_state(pass, pass->hidden, o[BACKWARD_DHIDDEN]);
    load_state(pass, pass->cell, o[BACKWARD_DCELL]);
    for (ptrdiff_t slot = 0; o[BACKWARD_DLAST] && slot < p.batch; slot++)
        if (ends_with_output(&layer, slot))
            scale_row(pass->hidden + slot * units,
                      o[BACKWARD_DLAST] + pass->order.samples[slot] * units, NULL, true, units);
    run_time_loop(pass);
    store_state(pass, o[BACKWARD_DFIRST_HIDDEN], pass->hidden);
    store_state(pass, o[BACKWARD_DFIRST_CELL], pass->cell);
    if (layer.mask)
        clear(o[BACKWARD_DX], (ptrdiff_t)p.batch * p.steps * p.inputs);
    if (pass->order.rows == 0) {
        clear(o[BACKWARD_DKERNEL], p.inputs * pass->width);
        clear(o[BACKWARD_DRECURRENT_KERNEL], units * pass->width);
        clear(o[BACKWARD_DBIAS], (p.cell == CELL_GRU ? 2 : 1) * pass->width);
        return;
    }
    /* One step from a state of zeros never used the recurrent kernel. */
    float *drecurrent = o[BACKWARD_DRECURRENT_KERNEL];
    if (p.steps == 1 && !o[BACKWARD_FIRST_HIDDEN]) {
        clear(drecurrent, units * pass->width);
        drecurrent = NULL;
    }
    weight_gradients(&layer, o[BACKWARD_DKERNEL], drecurrent, o[BACKWARD_DBIAS]);
    if (o[BACKWARD_DX])
        input_gradient(&layer, o[BACKWARD_KERNEL], o[BACKWARD_DX]);
}
