#include "reference.h"

#include <math.h>
#include <string.h>

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double dot(const double *x, struct tensor w, int column)
{
    double sum = 0;
    for (int k = 0; k < w.shape.dims[0]; k++)
        sum += x[k] * w.data[k * w.shape.dims[1] + column];
    return sum;
}

/* The new hidden state of one unit. `c` is NULL for a GRU. */
static double cell(const struct tensor *in, const double *x, const double *h, double *c, int unit)
{
    int units = in[2].shape.dims[0];
    double outer[4] = {0}, inner[4] = {0};
    for (int gate = 0; gate < (c ? 4 : 3); gate++) {
        int column = gate * units + unit;
        outer[gate] = dot(x, in[1], column) + in[3].data[column];
        inner[gate] = dot(h, in[2], column) + (c ? 0 : in[3].data[3 * units + column]);
    }
    double first = sigmoid(outer[0] + inner[0]), second = sigmoid(outer[1] + inner[1]);
    if (!c)
        return first * h[unit] + (1 - first) * tanh(outer[2] + second * inner[2]);
    c[unit] = second * c[unit] + first * tanh(outer[2] + inner[2]);
    return sigmoid(outer[3] + inner[3]) * tanh(c[unit]);
}

int reference_recurrent(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    int batch = in[0].shape.dims[0], steps = in[0].shape.dims[1], units = in[2].shape.dims[0];
    int states = strcmp(node->operation, "lstm") == 0 ? 2 : 1;
    out[0] = tensor_zeros(SHAPE(batch, steps, units));
    for (int i = 0; i < states; i++) {
        out[1 + i] = tensor_zeros(SHAPE(batch, units));
        if ((int)node->input_count > 4 + i)
            memcpy(out[1 + i].data, in[4 + i].data, sizeof(double) * batch * units);
    }
    for (ptrdiff_t row = 0; row < (ptrdiff_t)batch * steps; row++) {
        double *h = out[1].data + row / steps * units, *y = out[0].data + row * units;
        double *c = states == 2 ? out[2].data + row / steps * units : NULL;
        for (int unit = 0; unit < units; unit++)
            y[unit] = cell(in, in[0].data + row * in[0].shape.dims[2], h, c, unit);
        memcpy(h, y, sizeof(double) * units);
    }
    return 1 + states;
}
