/* The cells on a GPU. kernels/recurrent_record.h has their equations. With n = batch * steps and
 * width = gates * units:
 *
 *   Forward   records[n, width] = x[n, inputs] W, as one product. Each time step then multiplies
 *             h[batch, units] by U, and one thread for each unit of each row applies the gates.
 *   Backward  The steps run from last to first. Each turns its records into d, the gradient of the
 *             gates' sums, and carries d U^T back to h. Afterwards dW = x^T d, dU = h^T d, dx = d
 * W^T and db = 1^T d are products over all n records.
 *
 * A small layer would spend its time on launches, so its loop runs inside a kernel, with a work
 * group for each row. For a large one each step is a product and a launch for the gates. The
 * commonest cells have faster loops, in recurrent_fast.c. */
#include "engine/backend/gpu/recurrent_pass.h"
#include "engine/backend/gpu/reduction.h"
#include "engine/backend/kernels/recurrent_record.h"

#include <assert.h>

/* Products outside the time loop wait here, since the queue may run several in one launch. */
struct product_list {
    int count;
    struct gpu_product all[MAX_WAITING_PRODUCTS];
};

static struct pass begin_pass(struct gpu_queue *queue, struct recurrent_call *call)
{
    struct recurrent_params p = call->p;
    struct recurrent_form form = call->form;
    const struct span *inputs = call->operands + (form.forward ? FORWARD_X : (int)BACKWARD_X);
    struct pass pass = {
        .queue = queue,
        .p = p,
        .forward = form.forward,
        .looped = is_looped(p),
        .kernels = call->kernels,
        .rows = p.batch * p.steps,
        .width = p.gates * p.units,
        .record = (int32_t)record_floats(p),
        .x = inputs[0],
        .kernel = inputs[FORWARD_KERNEL - FORWARD_X],
        .recurrent_kernel = inputs[FORWARD_RECURRENT_KERNEL - FORWARD_X],
        .bias = inputs[FORWARD_BIAS - FORWARD_X],
        .input_factors = inputs[FORWARD_INPUT_FACTORS - FORWARD_X],
        .hidden_factors = inputs[FORWARD_HIDDEN_FACTORS - FORWARD_X],
        .lengths = call->lengths,
        .first = call->operands + (form.forward ? FORWARD_FIRST_HIDDEN : (int)BACKWARD_DHIDDEN),
        .last = call->operands + (form.forward ? FORWARD_HIDDEN : (int)BACKWARD_DFIRST_HIDDEN),
        .sequence = call->operands[form.forward ? FORWARD_SEQUENCE : (int)BACKWARD_DSEQUENCE],
    };
    pass.run_count = find_gate_runs(p, form.has_recurrent_dropout, pass.runs);
    size_t rows = (size_t)pass.rows;
    size_t dropped = GREATER(form.has_input_dropout ? p.inputs : 0,
                             form.has_recurrent_dropout && !form.forward ? p.units : 0);
    pass.records = take_saved(call, rows * pass.record);
    pass.dropped = take_scratch(call, rows * dropped);
    if (pass.kernels != CELLS_GENERAL) {
        plan_fast_cells(&pass, call);
        return pass;
    }
    pass.state = take_scratch(call, (size_t)state_offset(p, STATE_END));
    if (!form.forward) {
        pass.transposed = take_scratch(call, pass.looped ? (size_t)p.units * pass.width : 0);
        pass.ones = take_scratch(call, rows);
    }
    return pass;
}

void plan_cells(struct recurrent_call *call)
{
    begin_pass(NULL, call);
}

/* The columns of a matrix from one of its blocks on. */
static struct gpu_matrix from_block(const struct pass *pass, struct span span, int32_t stride,
                                    int block)
{
    return (struct gpu_matrix){shifted(span, (int64_t)block * pass->p.units), stride, false,
                               pass->p.units};
}

static struct gpu_matrix records_from(const struct pass *pass, int block)
{
    return from_block(pass, pass->records, pass->record, block);
}

static struct gpu_matrix gates_from(const struct pass *pass, struct span span, int gate)
{
    return from_block(pass, span, pass->width, gate);
}

static struct gpu_matrix state_from(const struct pass *pass, enum state_part part, int gate)
{
    bool has_dropout = pass->hidden_factors.buffer;
    int32_t shift = state_gate_stride(pass->p, has_dropout);
    return (struct gpu_matrix){
        shifted(pass->state, state_offset(pass->p, part) + (int64_t)gate * shift),
        state_row_stride(pass->p, has_dropout), false, shift};
}

static struct gpu_matrix transposed(struct gpu_matrix matrix)
{
    matrix.transposed = true;
    return matrix;
}

static bool flush_products(const struct pass *pass)
{
    int count = pass->products->count;
    pass->products->count = 0;
    return count == 0 || pass->queue->multiply(pass->queue, pass->products->all, count);
}

static bool multiply(const struct pass *pass, int32_t rows, int32_t columns, int32_t depth,
                     struct gpu_matrix left, struct gpu_matrix right, struct gpu_matrix out)
{
    struct product_list *list = pass->products;
    list->all[list->count++] =
        (struct gpu_product){rows, columns, depth, 0, left, right, .out = out};
    return list->count < (int)COUNT_OF(list->all) || flush_products(pass);
}

/* Stores or adds `from` times a gate's factors. Either of those may be absent, and is then ones. */
static bool apply_factors(const struct pass *pass, struct span to, struct gpu_matrix from,
                          int32_t width, struct span factors, int gate, bool adds)
{
    struct kernel_args args = {
        .count = (int64_t)pass->rows * width,
        .params.recurrent.factors = {pass->p.steps, width, pass->p.gates, gate, from.stride, adds}};
    return flush_products(pass) &&
           LAUNCH(pass->queue, recurrent_factors, args, 0, to, from.span, factors);
}

/* Replaces `matrix` with what one gate sees of it, if there are factors. */
static bool apply_dropout(const struct pass *pass, struct gpu_matrix *matrix, int32_t width,
                          struct span factors, int gate)
{
    if (!factors.buffer)
        return true;
    struct gpu_matrix whole = *matrix;
    *matrix = (struct gpu_matrix){pass->dropped, .stride = width};
    return apply_factors(pass, pass->dropped, whole, width, factors, gate, false);
}

/* The loop makes a product for each gate; a library adds up those of a run. */
static struct kernel_args cell_args(const struct pass *pass, enum cell_stage stage, int32_t step)
{
    struct cell_params cell = {pass->p, stage, .step = step};
    for (int i = 0; !pass->forward && i < pass->run_count; i++)
        if (pass->runs[i].source == previous_hidden_block(pass->p))
            cell.carried |= ((1u << (pass->looped ? pass->runs[i].count : 1)) - 1)
                            << pass->runs[i].first;
    return (struct kernel_args){.count = (int64_t)pass->p.batch * pass->p.units,
                                .params.recurrent.cell = cell};
}

static bool queue_stage(const struct pass *pass, enum cell_stage stage, int32_t step)
{
    return LAUNCH(pass->queue, recurrent_stage, cell_args(pass, stage, step), 0, pass->state,
                  pass->hidden_factors, pass->records, pass->sequence, pass->bias, pass->lengths);
}

/* With dropout each gate of the run multiplies a feed of its own. */
static bool queue_run(const struct pass *pass, struct gate_run run, int32_t step)
{
    struct recurrent_params p = pass->p;
    int32_t repeats = pass->hidden_factors.buffer ? run.count - 1 : 0;
    int32_t width = (run.count - repeats) * p.units;
    struct gpu_matrix kernel = gates_from(pass, pass->recurrent_kernel, run.first);
    struct gpu_product product = {.rows = p.batch,
                                  .columns = pass->forward ? width : p.units,
                                  .depth = pass->forward ? p.units : width,
                                  .left = state_from(pass, STATE_FEED, run.first),
                                  .right = pass->forward ? kernel : transposed(kernel),
                                  .out = state_from(pass, STATE_PRODUCT, run.first),
                                  .repeats = repeats};
    bool resets = run.source != previous_hidden_block(p);
    return (!resets || !pass->forward || queue_stage(pass, STAGE_RESET_FORWARD, step)) &&
           queue_product(pass->queue, product) &&
           (!resets || pass->forward || queue_stage(pass, STAGE_RESET_BACKWARD, step));
}

static bool queue_steps(const struct pass *pass)
{
    struct gate_run runs[MAX_GATES];
    int run_count = find_gate_runs(pass->p, false, runs);
    bool ok = true;
    for (int32_t step = 0; pass->forward && ok && step < pass->p.steps; step++) {
        for (int i = 0; ok && i < run_count; i++)
            ok = queue_run(pass, runs[i], step);
        ok = ok && queue_stage(pass, STAGE_FORWARD, step);
    }
    for (int32_t step = pass->p.steps - 1; !pass->forward && ok && step >= 0; step--) {
        ok = queue_stage(pass, STAGE_BACKWARD, step);
        for (int i = run_count - 1; ok && i >= 0; i--)
            ok = queue_run(pass, runs[i], step);
    }
    return ok;
}

static bool queue_loop(const struct pass *pass, struct kernel_args args)
{
    struct kernel_args weights = {.count = (int64_t)pass->p.units * pass->width,
                                  .params = args.params};
    bool ok = pass->forward || LAUNCH(pass->queue, recurrent_transpose, weights, 0,
                                      pass->transposed, pass->recurrent_kernel);
    int32_t launches = DIVIDE_UP(pass->p.steps, MAX_STEPS_IN_A_LAUNCH);
    for (int32_t i = 0; ok && i < launches; i++) {
        args.params.recurrent.cell.step =
            (pass->forward ? i : launches - 1 - i) * MAX_STEPS_IN_A_LAUNCH;
        ok = LAUNCH(pass->queue, recurrent_loop, args, pass->p.batch, pass->state,
                    pass->hidden_factors, pass->records, pass->sequence, pass->bias, pass->lengths,
                    pass->forward ? pass->recurrent_kernel : pass->transposed);
    }
    return ok;
}

static bool queue_time(const struct pass *pass, int count)
{
    if (pass->kernels != CELLS_GENERAL)
        return queue_fast_cells(pass, count);
    const struct span *first = pass->first, *last = pass->last;
    struct kernel_args args = cell_args(pass, pass->forward ? STAGE_FORWARD : STAGE_BACKWARD, 0);
    return LAUNCH(pass->queue, recurrent_begin, args, 0, pass->state, pass->hidden_factors,
                  first[0], first[1]) &&
           (pass->looped ? queue_loop(pass, args) : queue_steps(pass)) &&
           ((!last[0].buffer && !last[1].buffer) ||
            LAUNCH(pass->queue, recurrent_end, args, 0, pass->state, pass->hidden_factors, last[0],
                   last[1]));
}

/* How many gates see the same inputs. */
static int gates_together(const struct pass *pass)
{
    return pass->input_factors.buffer ? 1 : pass->p.gates;
}

static bool project_inputs(const struct pass *pass)
{
    int32_t inputs = pass->p.inputs, width = gates_together(pass) * pass->p.units;
    for (int gate = 0; gate < pass->p.gates; gate += gates_together(pass)) {
        struct gpu_matrix x = {pass->x, .stride = inputs};
        if (!apply_dropout(pass, &x, inputs, pass->input_factors, gate) ||
            !multiply(pass, pass->rows, width, inputs, x, gates_from(pass, pass->kernel, gate),
                      records_from(pass, gate)))
            return false;
    }
    return true;
}

/* A run's part of a weight gradient: `sources` transposed, times its blocks of the records. */
static bool weight_gradient(const struct pass *pass, struct span out, struct gpu_matrix sources,
                            int32_t source_width, struct span factors, struct gate_run run)
{
    return apply_dropout(pass, &sources, source_width, factors, run.first) &&
           multiply(pass, source_width, run.count * pass->p.units, pass->rows, transposed(sources),
                    records_from(pass, run.block), gates_from(pass, out, run.first));
}

/* A bias is the weight of an input that is always 1. */
static bool bias_gradient(const struct pass *pass, struct span out)
{
    const struct span none = {0};
    struct gpu_product sum = sum_of_rows(pass->p.batch, bias_floats(pass), out, pass->row_biases);
    if (pass->kernels != CELLS_GENERAL && is_small_product(pass->queue->backend, sum))
        return multiply(pass, sum.rows, sum.columns, sum.depth, sum.left, sum.right, sum.out);
    if (pass->kernels != CELLS_GENERAL)
        return queue_reduction(
            pass->queue,
            (struct axis_params){1, pass->p.batch, bias_floats(pass), REDUCE_SUM, .scale = 1}, out,
            pass->row_biases, none);
    struct gpu_matrix ones = {pass->ones, .stride = 1};
    bool ok = apply_factors(pass, pass->ones, (struct gpu_matrix){0}, 1, none, 0, false) &&
              weight_gradient(pass, out, ones, 1, none, (struct gate_run){.count = pass->p.gates});
    for (int i = 0; ok && pass->p.cell == CELL_GRU && i < pass->run_count; i++)
        ok = weight_gradient(pass, shifted(out, pass->width), ones, 1, none, pass->runs[i]);
    return ok;
}

static bool input_gradient(const struct pass *pass, struct span dx, struct gate_run run)
{
    int32_t inputs = pass->p.inputs;
    struct gpu_matrix out = {pass->input_factors.buffer ? pass->dropped : dx, .stride = inputs};
    /* The products that are waiting may read what this one overwrites. */
    return (!pass->input_factors.buffer || flush_products(pass)) &&
           multiply(pass, pass->rows, inputs, run.count * pass->p.units,
                    records_from(pass, run.first),
                    transposed(gates_from(pass, pass->kernel, run.first)), out) &&
           (!pass->input_factors.buffer ||
            apply_factors(pass, dx, out, inputs, pass->input_factors, run.first, run.first > 0));
}

static bool queue_gradients(const struct pass *pass, const struct span *o)
{
    struct recurrent_params p = pass->p;
    bool ok = !o[BACKWARD_DBIAS].buffer || bias_gradient(pass, o[BACKWARD_DBIAS]);
    for (int i = 0; ok && o[BACKWARD_DRECURRENT_KERNEL].buffer && i < pass->run_count; i++)
        ok = weight_gradient(pass, o[BACKWARD_DRECURRENT_KERNEL],
                             records_from(pass, pass->runs[i].source), p.units,
                             pass->hidden_factors, pass->runs[i]);
    for (int gate = 0; ok && gate < p.gates; gate += gates_together(pass)) {
        struct gate_run run = {gate, gates_together(pass), .block = gate};
        struct gpu_matrix x = {pass->x, .stride = p.inputs};
        ok = (!o[BACKWARD_DKERNEL].buffer ||
              weight_gradient(pass, o[BACKWARD_DKERNEL], x, p.inputs, pass->input_factors, run)) &&
             (!o[BACKWARD_DX].buffer || input_gradient(pass, o[BACKWARD_DX], run));
    }
    return ok;
}

bool queue_cells(struct gpu_queue *queue, struct recurrent_call *calls, int count)
{
    struct product_list products = {0};
    struct pass passes[2];
    assert(count == 1 || count == 2);
    for (int i = 0; i < count; i++) {
        passes[i] = begin_pass(queue, &calls[i]);
        passes[i].products = &products;
    }
    queue->backend->counts.uses[FEATURE_RECURRENT]++;
    bool ok = true, forward = calls->form.forward;
    for (int i = 0; ok && forward && i < count; i++)
        ok = project_inputs(&passes[i]);
    ok = ok && flush_products(passes) && queue_time(passes, count);
    for (int i = 0; ok && !forward && i < count; i++)
        ok = queue_gradients(&passes[i], calls[i].operands);
    return ok && flush_products(passes);
}
