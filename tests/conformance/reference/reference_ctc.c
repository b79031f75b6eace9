/* CTC, on plain probabilities. The cases are short enough for that. */
#include "reference_parts.h"

#define MOST_STATES 512
#define MOST_DECODED_STEPS 32
#define MOST_CANDIDATES 512

struct sample {
    const double *logits;
    int steps, classes, blank;
};

static struct sample sample_of(const struct node_spec *node, const struct tensor *in,
                               size_t lengths, int index)
{
    const int32_t *dims = in[0].shape.dims;
    return (struct sample){element_at(in[0], 3, (struct place){{index}}),
                           node->input_count > lengths ? (int)in[lengths].data[index] : dims[1],
                           dims[2], (whole(node, "blank", 0) + dims[2]) % dims[2]};
}

static double probability(struct sample s, int step, int label)
{
    double total = 0;
    for (int c = 0; c < s.classes; c++)
        total += exp(s.logits[step * s.classes + c]);
    return exp(s.logits[step * s.classes + label]) / total;
}

/* blank[i] and label[i] are the paths that have given i labels, by how they end. */
static double loss_of(struct sample s, const double *labels, int count)
{
    long double blank[MOST_STATES] = {1}, label[MOST_STATES] = {0};
    assert(count >= 0 && count < MOST_STATES);
    for (int step = 0; step < s.steps; step++) {
        double of_blank = probability(s, step, s.blank);
        for (int i = count; i >= 0; i--) {
            blank[i] = (blank[i] + label[i]) * of_blank;
            if (i > 0)
                label[i] = probability(s, step, (int)labels[i - 1]) *
                           (label[i] + blank[i - 1] +
                            (i > 1 && labels[i - 1] != labels[i - 2] ? label[i - 1] : 0));
        }
    }
    return blank[count] + label[count] > 0 ? (double)-logl(blank[count] + label[count]) : 0;
}

static void decode_greedily(struct sample s, bool keeps_repeats, double *path, double *score)
{
    for (int step = 0, previous = -1; step < s.steps; step++) {
        int best = 0;
        for (int c = 0; c < s.classes; c++)
            best = s.logits[step * s.classes + c] > s.logits[step * s.classes + best] ? c : best;
        if (best != s.blank && (keeps_repeats || best != previous))
            *path++ = best;
        *score -= s.logits[step * s.classes + best];
        previous = best;
    }
}

struct prefix {
    int length, labels[MOST_DECODED_STEPS];
    double blank, label;
};

struct beam {
    int count;
    struct prefix prefixes[MOST_CANDIDATES];
};

/* To `from` followed by `added`, unless that is -1. */
static void add_paths(struct beam *beam, struct prefix from, int added, double blank, double label)
{
    if (blank + label == 0)
        return;
    assert(from.length < MOST_DECODED_STEPS && beam->count < MOST_CANDIDATES);
    if (added >= 0)
        from.labels[from.length++] = added;
    from.blank = from.label = 0;
    struct prefix *same = beam->prefixes;
    beam->prefixes[beam->count] = from;
    while (same->length != from.length ||
           memcmp(same->labels, from.labels, sizeof from.labels) != 0)
        same++;
    beam->count += same == beam->prefixes + beam->count;
    same->blank += blank;
    same->label += label;
}

static int likelier_first(const void *first, const void *second)
{
    const struct prefix *a = first, *b = second;
    return (a->blank + a->label < b->blank + b->label) -
           (a->blank + a->label > b->blank + b->label);
}

static const struct beam *search(struct sample s, int width)
{
    static struct beam beam, next;
    beam = (struct beam){1, {{.blank = 1}}};
    for (int step = 0; step < s.steps; step++) {
        next.count = 0;
        for (int i = 0; i < beam.count * s.classes; i++) {
            struct prefix from = beam.prefixes[i / s.classes];
            int c = i % s.classes;
            double p = probability(s, step, c);
            bool repeats = from.length > 0 && from.labels[from.length - 1] == c;
            if (c == s.blank)
                add_paths(&next, from, -1, (from.blank + from.label) * p, 0);
            else
                add_paths(&next, from, c, 0, (from.blank + (repeats ? 0 : from.label)) * p);
            if (repeats)
                add_paths(&next, from, -1, 0, from.label * p);
        }
        qsort(next.prefixes, (size_t)next.count, sizeof *next.prefixes, likelier_first);
        beam = next;
        beam.count = next.count < width ? next.count : width;
    }
    return &beam;
}

static void decode(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    int batch = in[0].shape.dims[0], paths = whole(node, "top_paths", 1);
    out[0] = tensor_zeros((struct shape){DTYPE_INT32, 3, {batch, paths, in[0].shape.dims[1]}});
    out[1] = tensor_zeros(SHAPE(batch, paths));
    FOR_EACH_PLACE(i, out[0])
        out[0].data[i] = -1;
    for (int index = 0; index < batch; index++) {
        struct sample s = sample_of(node, in, 1, index);
        if (IS("ctc_greedy_decode")) {
            decode_greedily(s, whole(node, "keep_repeats", 0),
                            element_at(out[0], 3, (struct place){{index}}), &out[1].data[index]);
            continue;
        }
        const struct prefix *found = search(s, whole(node, "beam_width", 0))->prefixes;
        for (int path = 0; path < paths; path++) {
            out[1].data[index * paths + path] = log(found[path].blank + found[path].label);
            for (int i = 0; i < found[path].length; i++)
                *element_at(out[0], 3, (struct place){{index, path, i}}) = found[path].labels[i];
        }
    }
}

int reference_ctc(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    if (IS("ctc_greedy_decode") || IS("ctc_beam_decode")) {
        decode(node, in, out);
        return 2;
    }
    if (!IS("ctc_loss"))
        return 0;
    out[0] = tensor_zeros(SHAPE(in[0].shape.dims[0]));
    FOR_EACH_PLACE(i, out[0])
        out[0].data[i] =
            loss_of(sample_of(node, in, 3, i), element_at(in[1], 2, (struct place){{i}}),
                    node->input_count > 2 ? (int)in[2].data[i] : shape_width(in[1].shape));
    return 1;
}
