/* cuDNN's LSTM and GRU, one row at a time. For gate g, let
 *     a[g] = W[g] x + bW[g]      b[g] = R[g] h + bR[g]
 *
 * LSTM, gates i f n o:   i, f, o = sigmoid(a + b)   n = tanh(a + b)
 *                        c' = f c + i n             h' = o tanh(c')
 * GRU, gates r z n:      r, z = sigmoid(a + b)      n = tanh(a + r b)
 *                        h' = (1 - z) n + z h
 *
 * A step's record holds the gates and one vector more: c' for an LSTM, b[n] for a GRU. The
 * backward pass replaces the gates with the gradients of a, and the GRU's b[n] with its own. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cudnn/model.h"

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

static bool is_lstm(const struct rnn_job *job)
{
    return job->network.cell == CUDNN_LSTM;
}

static float *at_step(const struct rnn_job *job, float *sequence, size_t width, size_t row,
                      size_t step)
{
    return sequence +
           width * (job->batch_major ? row * job->steps + step : step * job->batch + row);
}

static float *record_at(const struct rnn_job *job, size_t row, size_t step)
{
    return at_step(job, job->records, dnn_record_floats(&job->network), row, step);
}

/* An absent state is zero. */
static void load_state(const struct rnn_job *job, float *to, const float *states, size_t row)
{
    size_t units = job->network.units;
    if (states)
        memcpy(to, states + row * units, units * sizeof *to);
    else
        memset(to, 0, units * sizeof *to);
}

static void store_state(const struct rnn_job *job, float *states, const float *from, size_t row)
{
    if (states)
        memcpy(states + row * job->network.units, from, job->network.units * sizeof *from);
}

static void project(const struct rnn_job *job, size_t layer, const float *in, size_t width,
                    float *out)
{
    const float *matrix = job->weights + job->map.matrix[layer];
    const float *bias = job->weights + job->map.bias[layer];
    for (size_t unit = 0; unit < job->network.units; unit++)
        out[unit] = sim_dot(matrix + unit * width, in, width, job->network.tf32) + bias[unit];
}

static void lstm_step(size_t units, const float *a, const float *b, float *record, float *h,
                      float *c)
{
    for (size_t u = 0; u < units; u++) {
        float i = record[u] = sigmoid(a[u] + b[u]);
        float f = record[units + u] = sigmoid(a[units + u] + b[units + u]);
        float n = record[2 * units + u] = tanhf(a[2 * units + u] + b[2 * units + u]);
        float o = record[3 * units + u] = sigmoid(a[3 * units + u] + b[3 * units + u]);
        c[u] = record[4 * units + u] = f * c[u] + i * n;
        h[u] = o * tanhf(c[u]);
    }
}

static void gru_step(size_t units, const float *a, const float *b, float *record, float *h)
{
    for (size_t u = 0; u < units; u++) {
        float r = record[u] = sigmoid(a[u] + b[u]);
        float z = record[units + u] = sigmoid(a[units + u] + b[units + u]);
        float n = record[2 * units + u] = tanhf(a[2 * units + u] + r * b[2 * units + u]);
        record[3 * units + u] = b[2 * units + u];
        h[u] = (1 - z) * n + z * h[u];
    }
}

static void forward_row(const struct rnn_job *job, size_t row)
{
    size_t inputs = job->network.inputs, units = job->network.units, gates = job->network.gates;
    float *h = job->workspace, *c = h + units, *a = c + units, *b = a + gates * units;
    float *unkept_record = b + gates * units;
    load_state(job, h, job->hx, row);
    load_state(job, c, job->cx, row);
    for (size_t step = 0; step < (size_t)job->lengths[row]; step++) {
        for (size_t gate = 0; gate < gates; gate++) {
            project(job, gate, at_step(job, job->x, inputs, row, step), inputs, a + gate * units);
            project(job, gates + gate, h, units, b + gate * units);
        }
        float *record = job->records ? record_at(job, row, step) : unkept_record;
        if (is_lstm(job))
            lstm_step(units, a, b, record, h, c);
        else
            gru_step(units, a, b, record, h);
        float *y = at_step(job, job->y, units, row, step);
        for (size_t u = 0; u < units; u++)
            y[u] = h[u] *= job->error_factor;
    }
    for (size_t step = job->lengths[row]; step < job->steps; step++)
        for (size_t u = 0; u < units; u++)
            at_step(job, job->y, units, row, step)[u] = job->has_fill ? job->fill : NAN;
    store_state(job, job->hy, h, row);
    store_state(job, job->cy, c, row);
}

static float *state_at(const struct rnn_job *job, float *states, size_t level)
{
    return states ? states + level * job->batch * job->network.units : NULL;
}

/* Runs one of the layers as if it were the only one. The sequences between layers are in the
 * reserve space, or without that in the workspace, where their gradients always are. */
static void run_layer(const struct rnn_job *all, size_t level,
                      void (*run_row)(const struct rnn_job *job, size_t row))
{
    size_t bytes = sizeof *all + all->batch * sizeof *all->lengths;
    struct rnn_job *job = memcpy(sim_calloc(bytes), all, bytes);
    size_t layers = all->network.layers, sequence = all->steps * all->batch * all->network.units;
    size_t records = all->steps * all->batch * dnn_record_floats(&all->network);
    float *gradients = all->workspace + SCRATCH_VECTORS * all->network.units;
    float *sequences = all->records ? all->records + layers * records : gradients;
    job->network.inputs = dnn_layer_inputs(&all->network, level);
    job->map = dnn_map_weights(&all->network, level);
    job->records = all->records ? all->records + level * records : NULL;
    if (level > 0) {
        job->x = sequences + (level - 1) * sequence;
        job->dx = gradients + (level - 1) * sequence;
    }
    if (level + 1 < layers) {
        job->y = sequences + level * sequence;
        job->dy = gradients + level * sequence;
        job->has_fill = true;
    }
    float **states[] = {&job->hx,  &job->hy,  &job->cx,  &job->cy,
                        &job->dhx, &job->dhy, &job->dcx, &job->dcy};
    for (size_t i = 0; i < sizeof states / sizeof *states; i++)
        *states[i] = state_at(all, *states[i], level);
    for (size_t row = 0; row < job->batch; row++)
        run_row(job, row);
    free(job);
}

void dnn_forward(const struct rnn_job *job)
{
    for (size_t level = 0; level < job->network.layers; level++)
        run_layer(job, level, forward_row);
}

/* Both leave in `dh` the part of the earlier state's gradient that passes through no matrix. */
static void lstm_step_back(size_t units, float *record, const float *c_before, float *dh, float *dc)
{
    for (size_t u = 0; u < units; u++) {
        float i = record[u], f = record[units + u], n = record[2 * units + u];
        float o = record[3 * units + u], squashed = tanhf(record[4 * units + u]);
        float dc_after = dc[u] + dh[u] * o * (1 - squashed * squashed);
        record[u] = dc_after * n * i * (1 - i);
        record[units + u] = dc_after * c_before[u] * f * (1 - f);
        record[2 * units + u] = dc_after * i * (1 - n * n);
        record[3 * units + u] = dh[u] * squashed * o * (1 - o);
        dc[u] = dc_after * f;
        dh[u] = 0;
    }
}

static void gru_step_back(size_t units, float *record, const float *h_before, float *dh)
{
    for (size_t u = 0; u < units; u++) {
        float r = record[u], z = record[units + u], n = record[2 * units + u];
        float da_n = dh[u] * (1 - z) * (1 - n * n);
        record[u] = da_n * record[3 * units + u] * r * (1 - r);
        record[units + u] = dh[u] * (h_before[u] - n) * z * (1 - z);
        record[2 * units + u] = da_n;
        record[3 * units + u] = da_n * r;
        dh[u] *= z;
    }
}

/* The gradient of a linear layer's result, once the backward pass has rewritten the record. */
static const float *layer_gradient(const struct rnn_job *job, const float *record, size_t layer)
{
    size_t gates = job->network.gates;
    bool is_gated_by_reset = !is_lstm(job) && layer == 2 * gates - 1;
    size_t gate = layer < gates ? layer : layer - gates;
    return record + (is_gated_by_reset ? gates : gate) * job->network.units;
}

static void project_back(const struct rnn_job *job, const float *record, size_t layer, float *sum,
                         size_t width)
{
    const float *matrix = job->weights + job->map.matrix[layer];
    const float *gradient = layer_gradient(job, record, layer);
    for (size_t unit = 0; unit < job->network.units; unit++)
        sim_add_scaled(sum, gradient[unit], matrix + unit * width, width, job->network.tf32);
}

/* The padding of dx is left as it was found. */
static void backward_row(const struct rnn_job *job, size_t row)
{
    size_t inputs = job->network.inputs, units = job->network.units, gates = job->network.gates;
    float *dh = job->workspace, *dc = dh + units, *initial = dc + units;
    load_state(job, dh, job->dhy, row);
    load_state(job, dc, job->dcy, row);
    load_state(job, initial, is_lstm(job) ? job->cx : job->hx, row);
    for (size_t step = job->lengths[row]; step-- > 0;) {
        float *record = record_at(job, row, step), *dx = at_step(job, job->dx, inputs, row, step);
        sim_add_scaled(dh, 1, at_step(job, job->dy, units, row, step), units, false);
        if (is_lstm(job))
            lstm_step_back(units, record,
                           step ? record_at(job, row, step - 1) + gates * units : initial, dh, dc);
        else
            gru_step_back(units, record,
                          step ? at_step(job, job->y, units, row, step - 1) : initial, dh);
        memset(dx, 0, inputs * sizeof *dx);
        for (size_t gate = 0; gate < gates; gate++) {
            project_back(job, record, gate, dx, inputs);
            project_back(job, record, gates + gate, dh, units);
        }
    }
    store_state(job, job->dhx, dh, row);
    store_state(job, job->dcx, dc, row);
}

void dnn_backward_data(const struct rnn_job *job)
{
    for (size_t level = job->network.layers; level-- > 0;)
        run_layer(job, level, backward_row);
}

static void add_layer_gradient(const struct rnn_job *job, size_t layer, const float *gradient,
                               const float *in, size_t width)
{
    size_t units = job->network.units;
    float *matrix = job->dweights + job->map.matrix[layer];
    for (size_t unit = 0; unit < units; unit++)
        sim_add_scaled(matrix + unit * width, gradient[unit], in, width, job->network.tf32);
    sim_add_scaled(job->dweights + job->map.bias[layer], 1, gradient, units, false);
}

static void add_row_gradient(const struct rnn_job *job, size_t row)
{
    size_t inputs = job->network.inputs, units = job->network.units, gates = job->network.gates;
    float *initial = job->workspace, *zeros = initial + units;
    load_state(job, initial, job->hx, row);
    load_state(job, zeros, NULL, row);
    for (size_t step = 0; step < (size_t)job->lengths[row]; step++) {
        const float *record = record_at(job, row, step);
        const float *x = at_step(job, job->x, inputs, row, step);
        const float *h = step ? at_step(job, job->y, units, row, step - 1) : initial;
        for (size_t gate = 0; gate < gates; gate++) {
            add_layer_gradient(job, gate, layer_gradient(job, record, gate), x, inputs);
            add_layer_gradient(job, gates + gate, layer_gradient(job, record, gates + gate), h,
                               units);
        }
    }
    /* One product over all steps would multiply x's padding by zero, so a NaN there spreads. */
    for (size_t step = job->lengths[row]; step < job->steps; step++)
        add_layer_gradient(job, 0, zeros, at_step(job, job->x, inputs, row, step), inputs);
}

void dnn_backward_weights(const struct rnn_job *job)
{
    for (size_t level = 0; level < job->network.layers; level++)
        run_layer(job, level, add_row_gradient);
}
