#include "recurrent_reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SAME(a, b) (strcmp(a, b) == 0)

static double apply(const char *name, double x)
{
    double sigmoid = 1 / (1 + exp(-x));
    if (SAME(name, "sigmoid"))
        return sigmoid;
    if (SAME(name, "tanh"))
        return tanh(x);
    if (SAME(name, "linear"))
        return x;
    if (SAME(name, "relu"))
        return fmax(x, 0);
    if (SAME(name, "leaky_relu"))
        return fmax(x, 0.2 * x);
    if (SAME(name, "elu"))
        return x > 0 ? x : expm1(x);
    if (SAME(name, "selu"))
        return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * expm1(x));
    if (SAME(name, "gelu"))
        return x * (1 + erf(x / sqrt(2))) / 2;
    if (SAME(name, "silu"))
        return x * sigmoid;
    if (SAME(name, "hard_sigmoid"))
        return fmin(fmax(x + 3, 0), 6) / 6;
    if (SAME(name, "hard_silu"))
        return x * fmin(fmax(x + 3, 0), 6) / 6;
    if (SAME(name, "relu6"))
        return fmin(fmax(x, 0), 6);
    if (SAME(name, "mish"))
        return x * tanh(log1p(exp(x)));
    if (SAME(name, "softplus"))
        return log1p(exp(x));
    if (SAME(name, "softsign"))
        return x / (1 + fabs(x));
    return SAME(name, "exp") ? exp(x) : NAN;
}

long plain_gates(const struct plain_layer *layer)
{
    return SAME(layer->operation, "lstm") ? 4 : (SAME(layer->operation, "gru") ? 3 : 1);
}

/* One step of one sample. */
struct step {
    const struct plain_layer *layer;
    long gates, sample;
    const double *x;
};

static double weigh(struct step s, const double *vector, long length, const double *factors,
                    const double *weights, long gate, long unit)
{
    long units = s.layer->units;
    double sum = 0;
    for (long k = 0; k < length; k++)
        sum += vector[k] * (factors ? factors[(s.sample * s.gates + gate) * length + k] : 1) *
               weights[(k * s.gates + gate) * units + unit];
    return sum;
}

static double from_input(struct step s, long gate, long unit)
{
    const struct plain_layer *l = s.layer;
    return weigh(s, s.x, l->inputs, l->input_factors, l->in[IN_KERNEL], gate, unit) +
           (l->in[IN_BIAS] ? l->in[IN_BIAS][gate * l->units + unit] : 0);
}

static double from_state(struct step s, const double *h, long gate, long unit)
{
    const struct plain_layer *l = s.layer;
    bool has_bias = l->in[IN_BIAS] && s.gates == 3 && l->reset_after;
    return weigh(s, h, l->units, l->hidden_factors, l->in[IN_RECURRENT_KERNEL], gate, unit) +
           (has_bias ? l->in[IN_BIAS][(3 + gate) * l->units + unit] : 0);
}

static double gate_value(struct step s, const char *function, const double *h, long gate, long unit)
{
    return apply(function, from_input(s, gate, unit) + from_state(s, h, gate, unit));
}

/* Writes the new hidden state to `y`. `reset_h` is room for a state. */
static void advance(struct step s, const double *h, double *c, double *y, double *reset_h)
{
    const char *f = s.layer->activation, *g = s.layer->gate_activation;
    for (long u = 0; s.gates == 3 && u < s.layer->units; u++)
        reset_h[u] = gate_value(s, g, h, 1, u) * h[u];
    for (long u = 0; u < s.layer->units; u++) {
        if (s.gates == 1) {
            y[u] = gate_value(s, f, h, 0, u);
        } else if (s.gates == 4) {
            c[u] = gate_value(s, g, h, 1, u) * c[u] +
                   gate_value(s, g, h, 0, u) * gate_value(s, f, h, 2, u);
            y[u] = gate_value(s, g, h, 3, u) * apply(f, c[u]);
        } else {
            double z = gate_value(s, g, h, 0, u);
            double term = s.layer->reset_after ? gate_value(s, g, h, 1, u) * from_state(s, h, 2, u)
                                               : from_state(s, reset_h, 2, u);
            y[u] = z * h[u] + (1 - z) * apply(f, from_input(s, 2, u) + term);
        }
    }
}

void plain_run(const struct plain_layer *l, double *const results[PLAIN_RESULTS])
{
    size_t bytes = (size_t)l->units * sizeof(double);
    double *spare = malloc(bytes);
    if (!spare)
        abort();
    for (long sample = 0; sample < l->batch; sample++) {
        long state = sample * l->units;
        double *h = results[OUT_HIDDEN] + state, *c = results[OUT_CELL] + state;
        double *y = results[OUT_LAST] + state;
        for (long u = 0; u < l->units; u++) {
            h[u] = l->in[IN_HIDDEN] ? l->in[IN_HIDDEN][state + u] : 0;
            c[u] = l->in[IN_CELL] ? l->in[IN_CELL][state + u] : 0;
            y[u] = 0;
        }
        for (long i = 0; i < l->steps; i++) {
            long read = sample * l->steps + (SAME(l->direction, "forward") ? i : l->steps - 1 - i);
            long written = SAME(l->direction, "backward") ? sample * l->steps + i : read;
            if (!l->in[IN_MASK] || l->in[IN_MASK][read] != 0) {
                advance((struct step){l, plain_gates(l), sample, l->in[IN_X] + read * l->inputs}, h,
                        c, y, spare);
                memcpy(h, y, bytes);
            } else if (l->zero_output_for_mask) {
                memset(y, 0, bytes);
            }
            memcpy(results[OUT_SEQUENCE] + written * l->units, y, bytes);
        }
    }
    free(spare);
}
