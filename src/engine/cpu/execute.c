/* Runs one instruction: products and recurrent layers have files of their own, the rest is here. */
#include "engine/cpu/matmul.h"
#include "engine/cpu/recurrent.h"
#include "engine/kernels/scalar.h"

/* Elementwise work is divided in runs of this length, so that an element is computed by the same
 * instructions whatever the number of threads. */
#define RUN_LENGTH ((int64_t)4096)
#define OPERATIONS_PER_ELEMENT 16.0

struct task {
    const struct instruction *instruction;
    float *const *operands;
    void (*run)(const struct task *task, int64_t first, int64_t end);
};

static void run_share(const void *context, struct share share)
{
    const struct task *task = context;
    for (int64_t run = share.first; run < share.end; run++)
        task->run(task, run * RUN_LENGTH, LESSER((run + 1) * RUN_LENGTH, task->instruction->count));
}

static void for_each_run(struct team *team, struct task task)
{
    int64_t count = task.instruction->count, runs = DIVIDE_UP(count, RUN_LENGTH);
    team_run(team, team_shares(team, runs, OPERATIONS_PER_ELEMENT * (double)count), runs, run_share,
             &task);
}

static void fill(const struct task *task, int64_t first, int64_t end)
{
    uint32_t *out = (uint32_t *)task->operands[0],
             bits = task->instruction->params.kernel.fill_bits;
    for (int64_t i = first; i < end; i++)
        out[i] = bits;
}

static void cast(const struct task *task, int64_t first, int64_t end)
{
    float *out = task->operands[0], *x = task->operands[1];
    for (int64_t i = first; i < end; i++) {
        if (task->instruction->params.kernel.cast_to_float)
            out[i] = (float)((int32_t *)x)[i];
        else
            ((int32_t *)out)[i] = truncate_to_int(x[i]);
    }
}

ALWAYS_INLINE void squash(float *y, const float *x, bool is_tanh, ptrdiff_t at, ptrdiff_t count)
{
    vector value = load(x + at, count);
    store(y + at, is_tanh ? vector_tanh(value) : vector_sigmoid(value), count);
}

/* Each function gets a loop of its own, which the compiler can vectorise. */
static void unary(const struct task *task, int64_t first, int64_t end)
{
    struct unary_params p = task->instruction->params.kernel.unary;
    float *restrict y = task->operands[0], *x = task->operands[1];
    if (p.function == UNARY_tanh || p.function == UNARY_sigmoid) {
        ALONG_ROW(end - first, squash, y + first, x + first, p.function == UNARY_tanh);
        return;
    }
#define VALUE_LOOP(name, value, slope)                                                             \
    for (int64_t i = first; p.function == UNARY_##name && i < end; i++)                            \
        y[i] = unary_value(UNARY_##name, x[i], p.a, p.b);
    UNARY_FUNCTIONS(VALUE_LOOP)
}

static void unary_gradient(const struct task *task, int64_t first, int64_t end)
{
    struct unary_params p = task->instruction->params.kernel.unary;
    float *restrict dx = task->operands[0];
    const float *x = task->operands[1], *y = task->operands[2], *dy = task->operands[3];
#define SLOPE_LOOP(name, value, slope)                                                             \
    for (int64_t i = first; p.function == UNARY_##name && i < end; i++)                            \
        dx[i] = dy[i] * unary_slope(UNARY_##name, x[i], y[i], p.a, p.b);
    UNARY_FUNCTIONS(SLOPE_LOOP)
}

static void binary_row(int function, float *restrict out, struct matrix left, struct matrix right,
                       int64_t count)
{
#define BINARY_LOOP(name, value)                                                                   \
    for (int64_t i = 0; function == BINARY_##name && i < count; i++)                               \
        out[i] = binary_value(BINARY_##name, left.data[i * left.column_stride],                    \
                              right.data[i * right.column_stride]);
    BINARY_FUNCTIONS(BINARY_LOOP)
}

static void binary(const struct task *task, int64_t first, int64_t end)
{
    const struct binary_params *p = &task->instruction->params.kernel.binary;
    int last = p->rank - 1;
    for (int64_t at = first, count; at < end; at += count) {
        struct matrix left = {task->operands[1], 0, p->left_strides[last]};
        struct matrix right = {task->operands[2], 0, p->right_strides[last]};
        int64_t rest = at;
        for (int axis = last; axis >= 0; rest /= p->dims[axis--]) {
            left.data += rest % p->dims[axis] * p->left_strides[axis];
            right.data += rest % p->dims[axis] * p->right_strides[axis];
        }
        count = LESSER(end - at, p->dims[last] - at % p->dims[last]);
        binary_row(p->function, task->operands[0] + at, left, right, count);
    }
}

static void dropout(const struct task *task, int64_t first, int64_t end)
{
    struct dropout_params p = task->instruction->params.kernel.dropout;
    float *restrict y = task->operands[0], *x = task->operands[1];
    uint32_t step = *(uint32_t *)task->operands[2];
    for (int64_t i = first; i < end; i++)
        y[i] = dropout_value(p, step, (uint32_t)i, x[i]);
}

static void adam_run(struct adam_params p, float step_size, const float *restrict gradient,
                     float *restrict weight, float *restrict mean, float *restrict variance,
                     int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        adam_element(p, step_size, gradient[i], weight + i, mean + i, variance + i);
}

static void adam(const struct task *task, int64_t first, int64_t end)
{
    struct adam_params p = task->instruction->params.kernel.adam;
    float *const *o = task->operands;
    adam_run(p, adam_step_size(p, *o[5], *(int32_t *)o[6]), o[4] + first, o[0] + first,
             o[1] + first, o[2] + first, end - first);
}

static void reduce(struct team *team, struct reduce_params p, float *out, const float *x)
{
    for (ptrdiff_t outer = 0; outer < p.outer; outer++, x += (ptrdiff_t)p.length * p.inner) {
        float *sums = out + outer * p.inner;
        if (p.inner == 1) {
            double sum = 0;
            for (int32_t i = 0; i < p.length; i++)
                sum += x[i];
            *sums = (float)sum;
        } else {
            sum_rows(team, sums, (struct matrix){x, p.inner, 1}, p.length, p.inner);
        }
        for (int32_t i = 0; i < p.inner; i++)
            sums[i] *= p.scale;
    }
}

/* Writes the softmax to `y` unless that is NULL, and returns the log of its denominator, counted
 * from the row's largest element. */
static float softmax_row(float *y, const float *x, int32_t width, float largest)
{
    double sum = 0;
    for (int32_t i = 0; i < width; i++) {
        float term = expf(x[i] - largest);
        sum += term;
        if (y)
            y[i] = term;
    }
    for (int32_t i = 0; y && i < width; i++)
        y[i] /= (float)sum;
    return (float)log(sum);
}

static float crossentropy_row(struct row_params p, float *slopes, const float *x,
                              const float *targets, ptrdiff_t row)
{
    float largest = x[largest_position(x, p.width)], loss = 0, total = 0;
    float log_sum = softmax_row(slopes, x, p.width, largest);
    if (p.sparse) {
        int32_t label = ((const int32_t *)targets)[row];
        if (label < 0 || label >= p.width)
            return NAN;
        if (slopes)
            slopes[label] -= 1;
        return log_sum - (x[label] - largest);
    }
    targets += row * p.width;
    for (int32_t i = 0; i < p.width; i++) {
        loss += crossentropy_term(targets[i], log_sum - (x[i] - largest));
        total += targets[i];
    }
    for (int32_t i = 0; slopes && i < p.width; i++)
        slopes[i] = slopes[i] * total - targets[i];
    return loss;
}

static void rows_share(const void *context, struct share share)
{
    const struct task *task = context;
    struct row_params p = task->instruction->params.kernel.row;
    float *const *o = task->operands;
    for (ptrdiff_t row = share.first; row < share.end; row++) {
        ptrdiff_t at = row * p.width;
        if (task->instruction->kind == INSTRUCTION_CROSSENTROPY) {
            float loss = crossentropy_row(p, o[1] ? o[1] + at : NULL, o[2] + at, o[3], row);
            if (o[0])
                o[0][row] = loss;
            continue;
        }
        int32_t largest = largest_position(o[1] + at, p.width);
        if (task->instruction->kind == INSTRUCTION_ARGMAX)
            ((int32_t *)o[0])[row] = largest;
        else
            softmax_row(o[0] + at, o[1] + at, p.width, o[1][at + largest]);
    }
}

static void for_each_row(struct team *team, struct task task)
{
    struct row_params p = task.instruction->params.kernel.row;
    double operations = 8 * OPERATIONS_PER_ELEMENT * p.rows * p.width;
    team_run(team, team_shares(team, p.rows, operations), p.rows, rows_share, &task);
}

static void matmul(struct team *team, struct matmul_params p, float *const *o, float *scratch)
{
    struct product product = {
        .rows = p.rows,
        .columns = p.columns,
        .depth = p.depth,
        .left = {o[1], p.transpose_left ? 1 : p.depth, p.transpose_left ? p.rows : 1},
        .right = {o[2], p.transpose_right ? 1 : p.columns, p.transpose_right ? p.depth : 1},
        .start = {o[3], 0, 1},
        .out = o[0],
        .out_stride = p.columns,
    };
    multiply(team, &product, scratch);
}

static void check_finite(int32_t *halt, const float *x, int64_t count, float limit)
{
    int32_t found = 0;
    for (int64_t i = 0; i < count; i++)
        found |= !(fabsf(x[i]) < limit);
    *halt |= found;
}

static bool is_set(const float *halt)
{
    return halt && *(const int32_t *)halt;
}

static void execute(struct team *team, const struct instruction *instruction, float *const *o,
                    float *scratch)
{
    static void (*const elementwise[])(const struct task *, int64_t, int64_t) = {
        [INSTRUCTION_FILL] = fill,     [INSTRUCTION_CAST] = cast,
        [INSTRUCTION_UNARY] = unary,   [INSTRUCTION_UNARY_GRADIENT] = unary_gradient,
        [INSTRUCTION_BINARY] = binary, [INSTRUCTION_DROPOUT] = dropout,
    };
    switch (instruction->kind) {
    case INSTRUCTION_FILL:
    case INSTRUCTION_CAST:
    case INSTRUCTION_UNARY:
    case INSTRUCTION_UNARY_GRADIENT:
    case INSTRUCTION_BINARY:
    case INSTRUCTION_DROPOUT:
        for_each_run(team, (struct task){instruction, o, elementwise[instruction->kind]});
        break;
    case INSTRUCTION_REDUCE:
        reduce(team, instruction->params.kernel.reduce, o[0], o[1]);
        break;
    case INSTRUCTION_ARGMAX:
    case INSTRUCTION_SOFTMAX:
    case INSTRUCTION_CROSSENTROPY:
        for_each_row(team, (struct task){instruction, o, NULL});
        break;
    case INSTRUCTION_MATMUL:
        matmul(team, instruction->params.matmul, o, scratch);
        break;
    case INSTRUCTION_RECURRENT:
        recurrent_forward(team, instruction->params.recurrent, o, scratch);
        break;
    case INSTRUCTION_RECURRENT_GRADIENT:
        recurrent_backward(team, instruction->params.recurrent, o, scratch);
        break;
    case INSTRUCTION_CHECK_FINITE:
        check_finite((int32_t *)o[0], o[1], instruction->count,
                     instruction->params.kernel.magnitude_limit);
        break;
    case INSTRUCTION_ADAM:
        if (!is_set(o[3]))
            for_each_run(team, (struct task){instruction, o, adam});
        break;
    case INSTRUCTION_ASSIGN:
        if (!is_set(o[1]))
            memcpy(o[0], o[2], (size_t)instruction->count * ELEMENT_BYTES);
        break;
    case INSTRUCTION_INCREMENT:
        *(uint32_t *)o[0] += !is_set(o[1]);
        break;
    case INSTRUCTION_ACCUMULATE:
        for (int64_t i = 0; !is_set(o[1]) && i < instruction->count; i++)
            add_compensated(o[0] + i, o[0] + instruction->count + i, o[2][i]);
        break;
    case INSTRUCTION_VIEW:
        break;
    }
}

static void prepare(const struct team *team, struct instruction *instruction)
{
    struct matmul_params p = instruction->params.matmul;
    if (instruction->kind == INSTRUCTION_MATMUL)
        instruction->scratch.bytes =
            multiply_scratch_floats(team, p.rows, p.columns, p.depth) * sizeof(float);
    else if (instruction->kind == INSTRUCTION_RECURRENT ||
             instruction->kind == INSTRUCTION_RECURRENT_GRADIENT)
        prepare_recurrent(team, instruction);
}

const struct isa FOR_ISA(isa) = {ISA_NAME, prepare, execute};
