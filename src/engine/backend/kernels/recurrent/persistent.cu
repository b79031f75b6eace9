/* A layer's whole time loop, with its recurrent kernel U in registers. A group takes one row.
 *
 * A time step has two stages. In the first, all threads multiply a vector by their part of U, and
 * leave four sums each. In the second, one thread for each unit adds those up, applies the gates
 * and writes the next vector. Only the vector and the sums pass between threads, in local memory.
 *
 * The records are those of recurrent_record.h, and keep the gates' values. A row's dropout factors
 * are the same at every step, so they are multiplied into its copy of U. */
#include "engine/backend/kernels/persistent_abi.h"
#include "engine/backend/kernels/recurrent_record.h"

/* How many quads of the vector a thread multiplies. */
#define CHUNKS(size) ((size) / 16)
/* What the second stage reads of a step, in rows of `size`: its record's blocks, and then this. */
#define STAGED_DOUTPUT 5
#define STAGED_ROWS 6

struct QUAD_ALIGNED quad {
    float at[4];
};

struct persistent_thread {
    float weights[CHUNKS(MAX_PERSISTENT_UNITS)][4][MAX_GATES];
    float next[2];      /* read a step ahead, so that nothing waits for memory */
    float bias;         /* of one gate of one unit; going backward, its gradient */
    float hidden, cell; /* or their gradients */
};

/* One row. `cell`, `gates` and `size` are constants once this is inlined, and loops unroll. */
struct persistent_row {
    int cell, gates, size;
    struct recurrent_params p;
    int32_t length;
    GLOBAL float *records, *sequence, *factors;
    IN_LOCAL struct quad *vector, *sums;
    IN_LOCAL float *staged;
};

INLINE GLOBAL float *record_at(const struct persistent_row *r, int32_t iteration, int unit)
{
    int blocks = r->cell == CELL_SIMPLE ? 2 : r->gates + 2;
    return r->records + (input_step(r->p, iteration) * blocks * r->p.units + unit);
}

INLINE GLOBAL float *output_at(const struct persistent_row *r, int32_t iteration, int unit)
{
    return r->sequence + (output_step(r->p, iteration) * r->p.units + unit);
}

INLINE float gate_value(float sum)
{
    return QUICK_DIVIDE(1.0f, 1.0f + expf(-sum));
}

INLINE float squash(const struct persistent_row *r, float x)
{
    float smooth = tanhf(x);
    return r->p.activation == ACTIVATION_tanh ? smooth : x < 0.0f ? 0.0f : x;
}

INLINE float squash_derivative(const struct persistent_row *r, float y)
{
    return r->p.activation == ACTIVATION_tanh ? 1.0f - y * y : truth(y > 0.0f);
}

/* Forward, a thread has a quarter of U's rows in one unit's columns. Backward `matrix` has each
 * gate's block transposed, and a thread has a sixteenth of its rows in four units' columns. */
INLINE void load_weights(const struct persistent_row *r, struct persistent_thread *own, int thread,
                         const GLOBAL float *matrix, int forward)
{
    int units = r->p.units, across = forward ? r->size : r->size / 4;
    int first = thread / across * CHUNKS(r->size), place = thread % across;
    UNROLLED
    for (int i = 0; i < CHUNKS(r->size) * 4; i++) {
        int row = forward ? 4 * first + i : first + i / 4;
        int column = forward ? place : 4 * place + i % 4;
        UNROLLED
        for (int gate = 0; gate < r->gates; gate++)
            own->weights[i / 4][i % 4][gate] =
                row < units && column < units ? matrix[(row * r->gates + gate) * units + column]
                                              : 0.0f;
    }
    if (!r->factors)
        return;
    UNROLLED
    for (int i = 0; i < CHUNKS(r->size) * 4; i++) {
        int unit = forward ? 4 * first + i : 4 * place + i % 4;
        UNROLLED
        for (int gate = 0; gate < r->gates; gate++)
            own->weights[i / 4][i % 4][gate] *=
                unit < units ? r->factors[gate * units + unit] : 0.0f;
    }
}

/* Forward a quad of the vector is four units of the hidden state, and the sums are a unit's gates.
 * Backward it is the other way round. */
INLINE void multiply_vector(const struct persistent_row *r, const struct persistent_thread *own,
                            int thread, int forward)
{
    int first = thread / (forward ? r->size : r->size / 4) * CHUNKS(r->size);
    struct quad sums = {{0.0f, 0.0f, 0.0f, 0.0f}};
    UNROLLED
    for (int chunk = 0; chunk < CHUNKS(r->size); chunk++) {
        struct quad v = r->vector[first + chunk];
        UNROLLED
        for (int i = 0; i < 4 * r->gates; i++) {
            int unit = i % 4, gate = i / 4;
            sums.at[forward ? gate : unit] +=
                v.at[forward ? unit : gate] * own->weights[chunk][unit][gate];
        }
    }
    r->sums[thread] = sums;
}

/* A GRU's fourth block gets the bias of its candidate's recurrent term. */
INLINE float bias_of(const struct persistent_row *r, const GLOBAL float *bias, int block, int unit)
{
    int units = r->p.units;
    if (!bias || unit >= units)
        return 0.0f;
    float input_side = block < r->gates ? bias[block * units + unit] : 0.0f;
    if (r->cell != CELL_GRU || block == CANDIDATE)
        return input_side;
    return input_side + bias[(r->gates + (block == GRU_TERM ? CANDIDATE : block)) * units + unit];
}

INLINE void fetch_forward(const struct persistent_row *r, struct persistent_thread *own, int thread,
                          int32_t iteration)
{
    int block = thread / r->size, unit = thread % r->size;
    if (iteration < r->length && block < r->gates && unit < r->p.units)
        own->next[0] = record_at(r, iteration, unit)[block * r->p.units];
}

INLINE void gates_forward(const struct persistent_row *r, struct persistent_thread *own, int unit,
                          int32_t iteration, int saves)
{
    struct quad a = r->sums[unit], b = r->sums[r->size + unit];
    struct quad c = r->sums[2 * r->size + unit], d = r->sums[3 * r->size + unit];
    float product[4], input[4], block[LSTM_PREVIOUS_HIDDEN + 1];
    UNROLLED
    for (int i = 0; i < 4; i++) {
        product[i] = (a.at[i] + b.at[i]) + (c.at[i] + d.at[i]);
        input[i] = r->staged[i * r->size + unit];
    }
    int last = r->cell == CELL_SIMPLE ? SIMPLE_PREVIOUS_HIDDEN : r->gates + 1;
    block[last] = own->hidden;
    if (r->cell == CELL_LSTM) {
        UNROLLED
        for (int i = 0; i < 4; i++)
            block[i] = i == CANDIDATE ? squash(r, input[i] + product[i])
                                      : gate_value(input[i] + product[i]);
        block[LSTM_PREVIOUS_CELL] = own->cell;
        own->cell = block[LSTM_FORGET] * own->cell + block[LSTM_INPUT] * block[CANDIDATE];
        own->hidden = block[LSTM_OUTPUT] * squash(r, own->cell);
    } else if (r->cell == CELL_GRU) {
        block[GRU_UPDATE] = gate_value(input[GRU_UPDATE] + product[GRU_UPDATE]);
        block[GRU_RESET] = gate_value(input[GRU_RESET] + product[GRU_RESET]);
        block[GRU_TERM] = product[CANDIDATE] + input[GRU_TERM];
        block[CANDIDATE] = squash(r, input[CANDIDATE] + block[GRU_RESET] * block[GRU_TERM]);
        own->hidden =
            block[GRU_UPDATE] * own->hidden + (1.0f - block[GRU_UPDATE]) * block[CANDIDATE];
    } else {
        own->hidden = block[SIMPLE_SUM] = squash(r, input[0] + product[0]);
    }
    r->vector[unit / 4].at[unit % 4] = own->hidden;
    if (r->sequence)
        *output_at(r, iteration, unit) = own->hidden;
    UNROLLED
    for (int i = 0; i <= last; i++)
        if (saves)
            record_at(r, iteration, unit)[i * r->p.units] = block[i];
}

INLINE void run_forward(const struct persistent_row *r, struct persistent_thread *threads,
                        const GLOBAL float *matrix, const GLOBAL float *bias, int saves)
{
    FOR_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        fetch_forward(r, own, thread, 0);
        own->bias = bias_of(r, bias, thread / r->size, thread % r->size);
        load_weights(r, own, thread, matrix, 1);
        if (thread < r->size)
            r->vector[thread / 4].at[thread % 4] = own->hidden;
    }
    ROLLED
    for (int32_t iteration = 0; iteration < r->length; iteration++) {
        BARRIER();
        FOR_THREADS(thread, PERSISTENT_THREADS(r->size)) {
            struct persistent_thread *own = PRIVATE_OF(threads, thread);
            r->staged[thread] = own->next[0] + own->bias;
            fetch_forward(r, own, thread, iteration + 1);
            multiply_vector(r, own, thread, 1);
        }
        BARRIER();
        FOR_THREADS(unit, r->p.units)
            gates_forward(r, PRIVATE_OF(threads, unit), unit, iteration, saves);
    }
}

INLINE void fetch_backward(const struct persistent_row *r, struct persistent_thread *own,
                           int thread, int32_t iteration)
{
    int block = thread / r->size, unit = thread % r->size;
    if (iteration < 0 || unit >= r->p.units)
        return;
    const GLOBAL float *record = record_at(r, iteration, unit);
    if (r->cell != CELL_SIMPLE || block == SIMPLE_SUM)
        own->next[0] = record[block * r->p.units];
    if (block == 0 ? r->cell != CELL_SIMPLE : block == 1 && r->sequence)
        own->next[1] = *(block == 0 ? record + 4 * r->p.units : output_at(r, iteration, unit));
}

/* The gradient of a unit's hidden state, with what the later step's product carries back. */
INLINE float whole_gradient(const struct persistent_row *r, const struct persistent_thread *own,
                            int unit)
{
    float sums[4] = {own->hidden, 0.0f, 0.0f, 0.0f};
    UNROLLED
    for (int slice = 0; slice < 16; slice++)
        sums[slice % 4] += r->sums[slice * (r->size / 4) + unit / 4].at[unit % 4];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* The vector gets the gradients of the gates' recurrent products, and a GRU's that of its
 * candidate's sum after those. */
INLINE void gates_backward(const struct persistent_row *r, struct persistent_thread *own, int unit,
                           int32_t iteration)
{
    float v[STAGED_ROWS];
    UNROLLED
    for (int i = 0; i < STAGED_ROWS; i++)
        v[i] = r->staged[i * r->size + unit];
    float dhidden = whole_gradient(r, own, unit) + v[STAGED_DOUTPUT];
    struct quad d = {{0.0f, 0.0f, 0.0f, 0.0f}};
    own->hidden = 0.0f;
    if (r->cell == CELL_LSTM) {
        float input = v[LSTM_INPUT], forget = v[LSTM_FORGET], output = v[LSTM_OUTPUT];
        float squashed = squash(r, forget * v[LSTM_PREVIOUS_CELL] + input * v[CANDIDATE]);
        float dcell = own->cell + dhidden * (output * squash_derivative(r, squashed));
        d.at[LSTM_INPUT] = dcell * (v[CANDIDATE] * (1.0f - input) * input);
        d.at[LSTM_FORGET] = dcell * (v[LSTM_PREVIOUS_CELL] * (1.0f - forget) * forget);
        d.at[CANDIDATE] = dcell * (input * squash_derivative(r, v[CANDIDATE]));
        d.at[LSTM_OUTPUT] = dhidden * (squashed * (1.0f - output) * output);
        own->cell = dcell * forget;
    } else if (r->cell == CELL_GRU) {
        float update = v[GRU_UPDATE], reset = v[GRU_RESET];
        float dsum = dhidden * ((1.0f - update) * squash_derivative(r, v[CANDIDATE]));
        d.at[GRU_UPDATE] =
            dhidden * ((v[GRU_PREVIOUS_HIDDEN] - v[CANDIDATE]) * (1.0f - update) * update);
        d.at[GRU_RESET] = dsum * (v[GRU_TERM] * (1.0f - reset) * reset);
        d.at[CANDIDATE] = dsum * reset;
        d.at[GRU_TERM] = dsum;
        own->hidden = dhidden * update;
    } else {
        d.at[SIMPLE_SUM] = dhidden * squash_derivative(r, v[SIMPLE_SUM]);
    }
    r->vector[unit] = d;
    UNROLLED
    for (int i = 0; i < (r->cell == CELL_SIMPLE ? 1 : 4); i++)
        record_at(r, iteration, unit)[i * r->p.units] =
            d.at[r->cell == CELL_GRU && i >= CANDIDATE ? CANDIDATE + GRU_TERM - i : i];
}

/* A GRU's two biases share the gradients of their first two gates. */
INLINE void store_bias_gradient(const struct persistent_row *r, GLOBAL float *dbias, int thread,
                                float gradient)
{
    int block = thread / r->size, unit = thread % r->size, units = r->p.units;
    if (unit >= units)
        return;
    if (r->cell == CELL_GRU && block < r->gates)
        dbias[(r->gates + block) * units + unit] = gradient;
    if (r->cell == CELL_GRU ? block != CANDIDATE : block < r->gates)
        dbias[(block < r->gates ? block : CANDIDATE) * units + unit] = gradient;
}

INLINE void run_backward(const struct persistent_row *r, struct persistent_thread *threads,
                         const GLOBAL float *matrix, GLOBAL float *dbias)
{
    FOR_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        fetch_backward(r, own, thread, r->length - 1);
        load_weights(r, own, thread, matrix, 0);
        r->vector[thread / 4].at[thread % 4] = own->bias = 0.0f;
    }
    ROLLED
    for (int32_t iteration = r->length - 1;; iteration--) {
        BARRIER();
        FOR_THREADS(thread, PERSISTENT_THREADS(r->size)) {
            struct persistent_thread *own = PRIVATE_OF(threads, thread);
            r->staged[thread] = own->next[0];
            if (thread < (STAGED_ROWS - 4) * r->size)
                r->staged[4 * r->size + thread] = own->next[1];
            fetch_backward(r, own, thread, iteration - 1);
            own->bias += r->vector[thread % r->size].at[thread / r->size];
            multiply_vector(r, own, thread, 0);
        }
        BARRIER();
        if (iteration < 0)
            break;
        FOR_THREADS(unit, r->p.units)
            gates_backward(r, PRIVATE_OF(threads, unit), unit, iteration);
    }
    FOR_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        if (thread < r->p.units)
            own->hidden = whole_gradient(r, own, thread);
        if (dbias)
            store_bias_gradient(r, dbias, thread, own->bias);
    }
}

/* Going backward the states and the sequence are gradients, and first and last change places.
 *   records      [batch, steps, record_floats]
 *   sequence?    [batch, steps, units]
 *   bias?        as for recurrent_stage; going backward, [batch] of its gradient
 *   lengths?     [batch]
 *   factors?     [batch, gates, units], of recurrent dropout
 *   matrix       U, or going backward `transposed`
 *   transposed?  U with each gate's block transposed, made going forward if a gradient follows
 *   first?, last?  [batch, units]: the hidden state, and the cell state */
struct persistent_tensors {
    GLOBAL float *records, *sequence, *bias;
    GLOBAL int32_t *lengths;
    GLOBAL float *factors, *matrix, *transposed, *first[2], *last[2];
};

INLINE void run_row(struct persistent_row *r, const struct persistent_tensors *t, int32_t row,
                    int forward)
{
    PRIVATE(struct persistent_thread, threads, PERSISTENT_THREADS(MAX_PERSISTENT_UNITS));
    int32_t units = r->p.units, state = row * units, record = (int32_t)record_floats(r->p);
    r->length = t->lengths ? t->lengths[row] : r->p.steps;
    r->records = t->records + (int64_t)row * r->p.steps * record;
    r->sequence = t->sequence ? t->sequence + state * r->p.steps : t->sequence;
    r->factors = t->factors ? t->factors + (int64_t)state * r->gates : t->factors;
    FOR_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        own->next[0] = own->next[1] = 0.0f;
        own->hidden = t->first[0] && thread < units ? t->first[0][state + thread] : 0.0f;
        own->cell = t->first[1] && thread < units ? t->first[1][state + thread] : 0.0f;
        /* Beyond its row's length a record is zeros, which add nothing to any gradient. */
        ROLLED
        for (int32_t i = r->length * record + thread; t->transposed && i < r->p.steps * record;
             i += PERSISTENT_THREADS(r->size))
            r->records[i] = 0.0f;
    }
    int32_t biases = r->cell == CELL_GRU ? 2 * r->gates : r->gates;
    if (forward)
        run_forward(r, threads, t->matrix, t->bias, t->transposed != 0);
    else
        run_backward(r, threads, t->matrix, t->bias ? t->bias + (int64_t)state * biases : t->bias);
    FOR_THREADS(unit, units) {
        if (t->last[0])
            t->last[0][state + unit] = PRIVATE_OF(threads, unit)->hidden;
        if (t->last[1])
            t->last[1][state + unit] = PRIVATE_OF(threads, unit)->cell;
    }
}

/* The groups after the last row only transpose, while the others compute. */
INLINE void run_persistent(struct persistent_row *r, const struct persistent_tensors *t,
                           int forward)
{
    if (GROUP_ID < r->p.batch) {
        run_row(r, t, (int32_t)GROUP_ID, forward);
        return;
    }
    int32_t threads = PERSISTENT_THREADS(r->size), count = r->gates * r->p.units * r->p.units;
    FOR_THREADS(thread, threads) {
        ROLLED
        for (int32_t i = (int32_t)(GROUP_ID - r->p.batch) * threads + thread; i < count;
             i += (int32_t)(GROUP_COUNT - r->p.batch) * threads)
            t->transposed[i] = t->matrix[transposed_index(r->p, i)];
    }
}

#define PERSISTENT_KERNEL(kind, most)                                                              \
    ENTRY_WITH_THREADS(PERSISTENT_THREADS(most))                                                   \
    void recurd_persistent_##kind##_##most(                                                        \
        struct kernel_args args KERNEL_BUFFERS(BUFFER_PARAMETER))                                  \
    {                                                                                              \
        LOCAL struct quad vector[most], sums[PERSISTENT_THREADS(most)];                            \
        LOCAL float staged[STAGED_ROWS * (most)];                                                  \
        struct persistent_tensors tensors = {TENSOR(float, 0),                                     \
                                             TENSOR(float, 1),                                     \
                                             TENSOR(float, 2),                                     \
                                             TENSOR(int32_t, 3),                                   \
                                             TENSOR(float, 4),                                     \
                                             TENSOR(float, 5),                                     \
                                             TENSOR(float, 6),                                     \
                                             {TENSOR(float, 7), TENSOR(float, 8)},                 \
                                             {TENSOR(float, 9), TENSOR(float, 10)}};               \
        struct persistent_row row = {                                                              \
            CELL_##kind, kind##_GATES, most,  args.params.recurrent.cell.layer, 0, 0, 0, 0,        \
            vector,      sums,         staged};                                                    \
        run_persistent(&row, &tensors, args.params.recurrent.cell.stage == STAGE_FORWARD);         \
    }
#define LSTM_GATES 4
#define GRU_GATES 3
#define SIMPLE_GATES 1
PERSISTENT_KERNEL_LIST(PERSISTENT_KERNEL)
