/* The time loops of kernels/recurrent/persistent.cu and tiled.cu, and which layers they take. */
#include "engine/backend/gpu/recurrent_pass.h"

/* Each tile reads its parts of both factors afresh. Beyond these sizes, which are estimates, that
 * takes longer than a library's product and a launch for the gates. */
#define TILES_FOR_A_MULTIPROCESSOR 3
#define MAX_TILED_UNITS 2048

static int64_t tile_count(struct recurrent_params p)
{
    return (int64_t)DIVIDE_UP(p.batch, TILE) * DIVIDE_UP(p.units, TILE);
}

enum cell_kernels choose_kernels(const struct backend *backend, struct recurrent_params p)
{
    if (!is_on(backend, FEATURE_RECURRENT) || p.cell == CELL_GRU_RESET_BEFORE ||
        (p.activation != ACTIVATION_tanh && p.activation != ACTIVATION_relu) ||
        (p.gate_activation != ACTIVATION_sigmoid && p.cell != CELL_SIMPLE))
        return CELLS_GENERAL;
    if (p.units <= MAX_PERSISTENT_UNITS)
        return uses_speedup(backend, FEATURE_PERSISTENT) && p.steps <= MAX_PERSISTENT_STEPS
                   ? CELLS_PERSISTENT
                   : CELLS_GENERAL;
    return uses_speedup(backend, FEATURE_TILED_STEPS) && p.units <= MAX_TILED_UNITS &&
                   tile_count(p) <= (int64_t)TILES_FOR_A_MULTIPROCESSOR * backend->multiprocessors
               ? CELLS_TILED
               : CELLS_GENERAL;
}

static int64_t packed_floats(struct recurrent_params p)
{
    int64_t padded = ROUND_UP((int64_t)p.units, TILE);
    return padded * padded * p.gates;
}

void plan_fast_cells(struct pass *pass, struct recurrent_call *call)
{
    struct recurrent_params p = pass->p;
    size_t states = (size_t)p.batch * p.units;
    if (!pass->forward)
        pass->row_biases = take_scratch(call, (size_t)p.batch * bias_floats(pass));
    if (pass->kernels == CELLS_PERSISTENT) {
        if (call->form.saved)
            pass->transposed = take_saved(call, (size_t)p.units * pass->width);
        return;
    }
    pass->packed = take_scratch(call, (size_t)packed_floats(p) + TILE_SLACK_FLOATS);
    pass->state = take_scratch(call, 2 * states);
    for (int i = 0; i < 2; i++)
        pass->feeds[i] =
            take_scratch(call, (size_t)tile_count(p) * TILE * TILE * p.gates + TILE_SLACK_FLOATS);
    if (!pass->forward)
        pass->totals = take_scratch(call, 4 * states);
}

static struct kernel_args args_of(const struct pass *pass)
{
    struct cell_params cell = {pass->p, .stage = pass->forward ? STAGE_FORWARD : STAGE_BACKWARD};
    if (pass->lengths.buffer)
        cell.layer.direction = DIRECTION_FORWARD;
    return (struct kernel_args){.params.recurrent.cell = cell};
}

struct persistent_spans {
    struct span at[PERSISTENT_TENSORS];
};

static struct persistent_spans spans_of(const struct pass *pass)
{
    const struct span none = {0};
    return (struct persistent_spans){{pass->records, pass->sequence,
                                      pass->forward ? pass->bias : pass->row_biases, pass->lengths,
                                      pass->hidden_factors,
                                      pass->forward ? pass->recurrent_kernel : pass->transposed,
                                      pass->forward ? pass->transposed : none, pass->first[0],
                                      pass->first[1], pass->last[0], pass->last[1]}};
}

/* They can share a launch if they have the same tensors, in the same buffers. */
static struct second_layer describe_second(const struct pass *first, const struct pass *second)
{
    struct persistent_spans from = spans_of(first), to = spans_of(second);
    struct second_layer layer = {true, args_of(second).params.recurrent.cell.layer.direction, {0}};
    for (int i = 0; i < PERSISTENT_TENSORS; i++) {
        int64_t shift = (int64_t)(to.at[i].offset - from.at[i].offset) / (int64_t)ELEMENT_BYTES;
        layer.is_there &= from.at[i].buffer == to.at[i].buffer && shift == (int32_t)shift;
        layer.shifts[i] = (int32_t)shift;
    }
    return layer;
}

static bool queue_persistent(const struct pass *pass, struct second_layer second)
{
    static const enum kernel smallest[] = {[CELL_LSTM] = KERNEL_persistent_LSTM_32,
                                           [CELL_GRU] = KERNEL_persistent_GRU_32,
                                           [CELL_SIMPLE] = KERNEL_persistent_SIMPLE_32};
    struct recurrent_params p = pass->p;
    struct kernel_args args = args_of(pass);
    args.table.second_layer = second;
    int64_t groups =
        p.batch + (pass->forward && pass->transposed.buffer ? DIVIDE_UP(p.units, 8) : 0);
    pass->queue->backend->counts.uses[FEATURE_PERSISTENT]++;
    pass->queue->backend->counts.uses[FEATURE_PAIRS] += second.is_there;
    return gpu_launch(pass->queue, smallest[p.cell] + (p.units - 1) / PERSISTENT_SIZE_STEP, args,
                      second.is_there ? 2 * groups : groups, spans_of(pass).at, PERSISTENT_TENSORS);
}

static enum tile_factors choose_factors(const struct gpu_queue *queue)
{
    static const enum tile_factors factors[] = {[PRECISION_FLOAT32] = FACTORS_PLAIN,
                                                [PRECISION_TF32] = FACTORS_TF32,
                                                [PRECISION_BFLOAT16] = FACTORS_BFLOAT16,
                                                [PRECISION_FLOAT16] = FACTORS_FLOAT16};
    return uses_speedup(queue->backend, FEATURE_TENSOR_CORES) ? factors[queue->precision]
                                                              : FACTORS_PLAIN;
}

/* The feeds take turns, since a step's tiles read all of one while they write the other. */
static bool queue_tiles(const struct pass *pass)
{
    struct kernel_args args = args_of(pass);
    const struct span *first = pass->first, *last = pass->last;
    struct recurrent_params p = pass->p;
    const struct span none = {0};
    const struct span state[] = {pass->state, shifted(pass->state, (int64_t)p.batch * p.units)};
    bool starts_fed = pass->forward && first[0].buffer;
    enum tile_factors factors = args.params.recurrent.cell.factors = choose_factors(pass->queue);
    args.count = packed_floats(p) + (starts_fed ? tile_count(p) * TILE * TILE : 0);
    bool ok = LAUNCH(pass->queue, recurrent_pack, args, 0, pass->packed, pass->feeds[0],
                     pass->recurrent_kernel, first[0], pass->hidden_factors);
    int32_t launches = p.steps + (!pass->forward && last[0].buffer);
    for (int32_t i = 0; ok && i < launches; i++) {
        bool is_last = i == launches - 1;
        const struct span *before = i == 0 ? first : state, *after = is_last ? last : state;
        args.params.recurrent.cell.step = pass->forward ? i : p.steps - 1 - i;
        const struct span tensors[] = {pass->records,
                                       pass->sequence,
                                       pass->forward ? pass->bias : pass->row_biases,
                                       pass->lengths,
                                       pass->hidden_factors,
                                       pass->packed,
                                       i > 0 || starts_fed ? pass->feeds[i % 2] : none,
                                       is_last ? none : pass->feeds[(i + 1) % 2],
                                       before[0],
                                       before[1],
                                       after[0],
                                       after[1],
                                       pass->totals};
        ok = gpu_launch(pass->queue,
                        factors == FACTORS_PLAIN ? KERNEL_recurrent_tile
                                                 : KERNEL_recurrent_tensor_tile,
                        args, tile_count(p), tensors, COUNT_OF(tensors));
    }
    pass->queue->backend->counts.uses[FEATURE_TILED_STEPS]++;
    return ok;
}

bool queue_fast_cells(const struct pass *passes, int count)
{
    if (passes->kernels == CELLS_TILED)
        return queue_tiles(passes);
    const struct second_layer none = {0};
    struct second_layer second = count == 2 ? describe_second(&passes[0], &passes[1]) : none;
    return queue_persistent(&passes[0], second) &&
           (count == 1 || second.is_there || queue_persistent(&passes[1], none));
}
