/* A layer's whole time loop, with its recurrent kernel U in registers. A group takes one row.
 *
 * A time step has two stages. In the first, all threads multiply a vector by their part of U, and
 * leave four sums each. In the second, one thread for each unit adds those up, applies the gates
 * and writes the next vector. Only the vector and the sums pass between threads, in local memory.
 *
 * A row's dropout factors are the same at every step, so they are multiplied into its copy of U. */
#include "engine/backend/kernels/recurrent/gates.h"

/* Offsets fit in 32 bits, which saves a GPU registers and instructions. */
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

/* How many quads of the vector a thread multiplies. */
#define CHUNKS(size) ((size) / 16)
/* What the second stage reads of a step, in rows of `size`: its record's blocks, and then this. */
#define STAGED_DOUTPUT SAVED_BLOCKS
#define STAGED_ROWS (SAVED_BLOCKS + 1)

/* The largest LSTM's U fills a multiprocessor's registers by itself. Where a group can have enough
 * local memory, some of it overflows there; elsewhere the compiler spills it. */
#if !defined(__CUDA_ARCH__) || ALLOWS_OVERFLOW(__CUDA_ARCH__ / 10)
#define OVERFLOW_OF(gates, size) ((gates) * (size) == 4 * MAX_PERSISTENT_UNITS ? OVERFLOW_QUADS : 0)
#else
#define OVERFLOW_OF(gates, size) 0
#endif

struct persistent_thread {
    struct quad weights[4 * CHUNKS(MAX_PERSISTENT_UNITS)]; /* each has one weight of each gate */
    float next[2]; /* read a step ahead, so that nothing waits for memory */
    float bias;    /* of one gate of one unit; going backward, its gradient */
    struct unit_state state;
};

/* One row. `cell`, `gates` and `size` are constants once this is inlined, and loops unroll. */
struct persistent_row {
    int cell, gates, size;
    struct recurrent_params p;
    int32_t length;
    GLOBAL float *records, *sequence, *factors;
    IN_LOCAL struct quad *vector, *sums, *overflow;
    IN_LOCAL float *staged;
};

INLINE GLOBAL float *record_at(const struct persistent_row *r, int32_t iteration, int unit)
{
    return r->records + (input_step(r->p, iteration) * blocks_of(r->cell) * r->p.units + unit);
}

INLINE GLOBAL float *output_at(const struct persistent_row *r, int32_t iteration, int unit)
{
    return r->sequence + (output_step(r->p, iteration) * r->p.units + unit);
}

INLINE struct quad *weights_at(const struct persistent_row *r, struct persistent_thread *own,
                               int thread, int i)
{
    int kept = 4 * CHUNKS(r->size) - OVERFLOW_OF(r->gates, r->size);
    return i < kept ? &own->weights[i]
                    : &r->overflow[(i - kept) * PERSISTENT_THREADS(r->size) + thread];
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
        const GLOBAL float *from = matrix + (row * r->gates * units + column);
        struct quad weights;
        UNROLLED
        for (int gate = 0; gate < 4; gate++)
            weights.at[gate] =
                gate < r->gates && row < units && column < units ? from[gate * units] : 0.0f;
        *weights_at(r, own, thread, i) = weights;
    }
    if (!r->factors)
        return;
    UNROLLED
    for (int i = 0; i < CHUNKS(r->size) * 4; i++) {
        int unit = forward ? 4 * first + i : 4 * place + i % 4;
        UNROLLED
        for (int gate = 0; gate < r->gates; gate++)
            weights_at(r, own, thread, i)->at[gate] *=
                unit < units ? r->factors[gate * units + unit] : 0.0f;
    }
}

/* Forward a quad of the vector is four units of the hidden state, and the sums are a unit's gates.
 * Backward it is the other way round. */
INLINE void multiply_vector(const struct persistent_row *r, struct persistent_thread *own,
                            int thread, int forward)
{
    int first = thread / (forward ? r->size : r->size / 4) * CHUNKS(r->size);
    struct quad sums = {{0.0f, 0.0f, 0.0f, 0.0f}};
    UNROLLED
    for (int chunk = 0; chunk < CHUNKS(r->size); chunk++) {
        struct quad v = r->vector[first + chunk];
        UNROLLED
        for (int unit = 0; unit < 4; unit++) {
            struct quad weights = *weights_at(r, own, thread, 4 * chunk + unit);
            UNROLLED
            for (int gate = 0; gate < r->gates; gate++)
                sums.at[forward ? gate : unit] += v.at[forward ? unit : gate] * weights.at[gate];
        }
    }
    r->sums[thread] = sums;
}

INLINE void fetch_forward(const struct persistent_row *r, struct persistent_thread *own, int thread,
                          int32_t iteration)
{
    int block = thread / r->size, unit = thread % r->size;
    if (iteration < r->length && block < r->gates && unit < r->p.units)
        own->next[0] = record_at(r, iteration, unit)[block * r->p.units];
}

INLINE void advance_unit(const struct persistent_row *r, struct persistent_thread *own, int unit,
                         int32_t iteration, int saves)
{
    struct quad a = r->sums[unit], b = r->sums[r->size + unit], product, input;
    struct quad c = r->sums[2 * r->size + unit], d = r->sums[3 * r->size + unit];
    UNROLLED
    for (int i = 0; i < 4; i++) {
        product.at[i] = (a.at[i] + b.at[i]) + (c.at[i] + d.at[i]);
        input.at[i] = r->staged[i * r->size + unit];
    }
    float block[MAX_BLOCKS];
    gates_forward(r->cell, r->p.activation, input, product, &own->state, block);
    r->vector[unit / 4].at[unit % 4] = own->state.hidden;
    if (r->sequence)
        *output_at(r, iteration, unit) = own->state.hidden;
    UNROLLED
    for (int i = 0; i < blocks_of(r->cell); i++)
        if (saves)
            record_at(r, iteration, unit)[i * r->p.units] = block[i];
}

INLINE void run_forward(const struct persistent_row *r, struct persistent_thread *threads,
                        const GLOBAL float *matrix, const GLOBAL float *bias, int saves)
{
    FOR_ALL_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        fetch_forward(r, own, thread, 0);
        own->bias = thread % r->size < r->p.units
                        ? bias_of(r->cell, r->p.units, bias, thread / r->size, thread % r->size)
                        : 0.0f;
        load_weights(r, own, thread, matrix, 1);
        if (thread < r->size)
            r->vector[thread / 4].at[thread % 4] = own->state.hidden;
    }
    ROLLED
    for (int32_t iteration = 0; iteration < r->length; iteration++) {
        BARRIER();
        FOR_ALL_THREADS(thread, PERSISTENT_THREADS(r->size)) {
            struct persistent_thread *own = PRIVATE_OF(threads, thread);
            r->staged[thread] = own->next[0] + own->bias;
            fetch_forward(r, own, thread, iteration + 1);
            multiply_vector(r, own, thread, 1);
        }
        BARRIER();
        FOR_THREADS(unit, r->p.units)
            advance_unit(r, PRIVATE_OF(threads, unit), unit, iteration, saves);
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
    float sums[4] = {own->state.hidden, 0.0f, 0.0f, 0.0f};
    UNROLLED
    for (int slice = 0; slice < 16; slice++)
        sums[slice % 4] += r->sums[slice * (r->size / 4) + unit / 4].at[unit % 4];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE void undo_unit(const struct persistent_row *r, struct persistent_thread *own, int unit,
                      int32_t iteration)
{
    float v[STAGED_ROWS];
    UNROLLED
    for (int i = 0; i < STAGED_ROWS; i++)
        v[i] = r->staged[i * r->size + unit];
    own->state.hidden = whole_gradient(r, own, unit) + v[STAGED_DOUTPUT];
    struct quad d = r->vector[unit] = gates_backward(r->cell, r->p.activation, v, &own->state);
    store_gradients(r->cell, r->p.units, record_at(r, iteration, unit), d);
}

INLINE void run_backward(const struct persistent_row *r, struct persistent_thread *threads,
                         const GLOBAL float *matrix, GLOBAL float *dbias)
{
    FOR_ALL_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        fetch_backward(r, own, thread, r->length - 1);
        load_weights(r, own, thread, matrix, 0);
        r->vector[thread / 4].at[thread % 4] = own->bias = 0.0f;
    }
    ROLLED
    for (int32_t iteration = r->length - 1;; iteration--) {
        BARRIER();
        FOR_ALL_THREADS(thread, PERSISTENT_THREADS(r->size)) {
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
            undo_unit(r, PRIVATE_OF(threads, unit), unit, iteration);
    }
    FOR_ALL_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        if (thread < r->p.units)
            own->state.hidden = whole_gradient(r, own, thread);
        if (thread % r->size < r->p.units)
            store_bias_gradient(r->cell, r->p.units, dbias + thread % r->size, thread / r->size,
                                own->bias);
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
    FOR_ALL_THREADS(thread, PERSISTENT_THREADS(r->size)) {
        struct persistent_thread *own = PRIVATE_OF(threads, thread);
        own->next[0] = own->next[1] = 0.0f;
        own->state.hidden = t->first[0] && thread < units ? t->first[0][state + thread] : 0.0f;
        own->state.cell = t->first[1] && thread < units ? t->first[1][state + thread] : 0.0f;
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
        run_backward(r, threads, t->matrix, t->bias + (int64_t)state * biases);
    FOR_THREADS(unit, units) {
        if (t->last[0])
            t->last[0][state + unit] = PRIVATE_OF(threads, unit)->state.hidden;
        if (t->last[1])
            t->last[1][state + unit] = PRIVATE_OF(threads, unit)->state.cell;
    }
}

/* The groups after the last row only transpose, while the others compute. With two layers, every
 * other group is the second's. */
INLINE void run_persistent(struct persistent_row *r, const struct persistent_tensors *t,
                           int forward, int layers)
{
    int32_t group = (int32_t)GROUP_ID / layers, groups = (int32_t)GROUP_COUNT / layers;
    if (group < r->p.batch) {
        run_row(r, t, group, forward);
        return;
    }
    int32_t threads = PERSISTENT_THREADS(r->size), count = r->gates * r->p.units * r->p.units;
    FOR_ALL_THREADS(thread, threads) {
        ROLLED
        for (int32_t i = (group - r->p.batch) * threads + thread; i < count;
             i += (groups - r->p.batch) * threads)
            t->transposed[i] = t->matrix[transposed_index(r->p, i)];
    }
}

#define OF_LAYER(type, index)                                                                      \
    (is_second && buffer##index ? TENSOR(type, index) + args.table.second_layer.shifts[index]      \
                                : TENSOR(type, index))

// clang-format off
#define PERSISTENT_KERNEL(kind, most)                                                              \
    ENTRY_WITH_THREADS(PERSISTENT_THREADS(most))                                                   \
    void recurd_persistent_##kind##_##most(struct kernel_args args KERNEL_BUFFERS(BUFFER_PARAMETER)) \
    {                                                                                              \
        LOCAL struct quad vector[most], sums[PERSISTENT_THREADS(most)];                            \
        LOCAL float staged[STAGED_ROWS * (most)];                                                  \
        DYNAMIC_LOCAL(struct quad, overflow, OVERFLOW_BYTES / sizeof(struct quad));                \
        struct cell_params c = args.params.recurrent.cell;                                         \
        int layers = args.table.second_layer.is_there ? 2 : 1, is_second = (int)GROUP_ID % layers; \
        c.layer.direction = is_second ? args.table.second_layer.direction : c.layer.direction;     \
        struct persistent_tensors tensors = {                                                      \
            OF_LAYER(float, 0), OF_LAYER(float, 1), OF_LAYER(float, 2), OF_LAYER(int32_t, 3),      \
            OF_LAYER(float, 4), OF_LAYER(float, 5), OF_LAYER(float, 6),                            \
            {OF_LAYER(float, 7), OF_LAYER(float, 8)}, {OF_LAYER(float, 9), OF_LAYER(float, 10)}};  \
        struct persistent_row row = {                                                              \
            CELL_##kind, kind##_GATES, most, c.layer, 0, 0, 0, 0, vector, sums, overflow, staged}; \
        run_persistent(&row, &tensors, c.stage == STAGE_FORWARD, layers);                          \
    }
// clang-format on
#define LSTM_GATES 4
#define GRU_GATES 3
#define SIMPLE_GATES 1
PERSISTENT_KERNEL_LIST(PERSISTENT_KERNEL)
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
