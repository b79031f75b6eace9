/* Attention, one query at a time. */
#include "reference_parts.h"

enum {
    QUERY,
    KEY,
    VALUE,
    BIAS,
    STEP,
    FIRST_MASK,
};

/* `at` is the sample, the head, the query and the key. */
static double score(const struct node_spec *node, const struct tensor *in, struct place at)
{
    int query = at.at[2], key = at.at[3], width = shape_width(in[QUERY].shape);
    bool is_seen = abs(query - key) < whole(node, "window", INT32_MAX) &&
                   (key <= query || !whole(node, "causal", 0));
    for (size_t i = FIRST_MASK; i < node->input_count; i++)
        is_seen &= *element_at(in[i], 4, at) != 0;
    if (!is_seen)
        return -INFINITY;
    int key_head = at.at[1] * in[KEY].shape.dims[2] / in[QUERY].shape.dims[2];
    const double *q = element_at(in[QUERY], 4, (struct place){{at.at[0], query, at.at[1]}});
    const double *k = element_at(in[KEY], 4, (struct place){{at.at[0], key, key_head}});
    double sum = 0, cap = attribute(node, "soft_cap").number;
    for (int d = 0; d < width; d++)
        sum += q[d] * k[d];
    sum *= attribute(node, "scale").name ? attribute(node, "scale").number : 1 / sqrt(width);
    return (cap != 0 ? cap * tanh(sum / cap) : sum) +
           (node->input_count > BIAS ? *element_at(in[BIAS], 4, at) : 0);
}

/* The weights are dropped as a tensor of them would be. */
static struct tensor weights_of(const struct node_spec *node, const struct tensor *in,
                                struct shape shape)
{
    struct tensor weights = tensor_zeros(shape), dropped[MAX_RESULTS];
    FOR_EACH_PLACE(i, weights)
        weights.data[i] = exp(score(node, in, place_of(shape, i)));
    for (int first = 0; first < shape_elements(shape); first += shape_width(shape)) {
        double total = 0;
        for (int key = 0; key < shape_width(shape); key++)
            total += weights.data[first + key];
        for (int key = 0; total > 0 && key < shape_width(shape); key++)
            weights.data[first + key] /= total;
    }
    if (!attribute(node, "dropout").name)
        return weights;
    struct attribute settings[] = {attribute(node, "dropout"), attribute(node, "seed"),
                                   attribute(node, "stream")};
    settings[0].name = "rate";
    reference_run(&(struct node_spec){.operation = "dropout", 2, NULL, 3, settings},
                  (struct tensor[]){weights, in[STEP]}, dropped);
    free(weights.data);
    return dropped[0];
}

int reference_attention(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    if (!IS("attention"))
        return 0;
    const int32_t *q = in[QUERY].shape.dims, *v = in[VALUE].shape.dims;
    int32_t batch = q[0] > v[0] ? q[0] : v[0];
    struct tensor weights = weights_of(node, in, SHAPE(batch, q[2], q[1], v[1]));
    out[0] = tensor_zeros(SHAPE(batch, q[1], q[2], v[3]));
    FOR_EACH_PLACE(i, weights) {
        const struct place at = place_of(weights.shape, i);
        int sample = at.at[0], head = at.at[1];
        double *sums = element_at(out[0], 4, (struct place){{sample, at.at[2], head}});
        const double *value =
            element_at(in[VALUE], 4, (struct place){{sample, at.at[3], head * v[2] / q[2]}});
        for (int d = 0; d < v[3]; d++)
            sums[d] += weights.data[i] * value[d];
    }
    free(weights.data);
    return 1;
}
