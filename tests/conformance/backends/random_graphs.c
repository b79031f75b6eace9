#include "random_graphs.h"

#include "base/util.h"
#include "engine/backend/kernels/random.h"

#include <stdio.h>
#include <string.h>

#define N NUMBER_ATTRIBUTE
#define AXES(...) INTEGERS_ATTRIBUTE("axes", __VA_ARGS__)
#define MAX_VALUES 24

struct writer {
    struct pool *pool;
    struct graph_choices choices;
    struct node_spec *nodes;
    size_t count;
    uint32_t draws;
    int32_t batch, units, steps;
    int inner_loops; /* around what is being written */
};

/* What a step is given, in the order of a scan's inputs. It gives the states, and two outputs. */
enum {
    H,
    C,
    COUNT,
    STATES,
    X = STATES,
    MASK,
    WORDS,
    W,
    V,
    BIAS,
    TABLE,
    ARGUMENTS
};

struct loop_spec {
    void (*step)(struct writer *w, const char *const *in, const char **out);
    int states, sequences, inputs, outputs;
    int steps, axis;
    bool reverse;
};

static int draw(struct writer *w, int limit)
{
    return (int)(random_uniform(w->choices.seed, 0, 0, w->draws++) * (float)limit);
}

static void *keep(struct writer *w, const void *data, size_t bytes)
{
    void *kept = pool_take(w->pool, bytes);
    return bytes ? memcpy(kept, data, bytes) : kept;
}

static const char *numbered(struct writer *w, const char *prefix, char separator, size_t number)
{
    char name[32];
    snprintf(name, sizeof name, "%s%c%zu", prefix, separator, number);
    return pool_string(w->pool, name);
}

static const char *add(struct writer *w, const char *operation, size_t input_count,
                       const char *const *inputs, size_t attribute_count,
                       const struct attribute *attributes)
{
    const char *name = numbered(w, "n", '_', w->count);
    w->nodes[w->count++] = (struct node_spec){
        name,
        operation,
        input_count,
        (const char *const *)keep(w, (const void *)inputs, input_count * sizeof *inputs),
        attribute_count,
        keep(w, attributes, attribute_count * sizeof *attributes)};
    return name;
}

#define OP(operation, ...) add(w, operation, NAMES(__VA_ARGS__), NONE)

static const char *constant(struct writer *w, double value, const char *dtype)
{
    return add(w, "constant", NONE, WITH(N("value", value), TEXT_ATTRIBUTE("dtype", dtype)));
}

static const char *slice(struct writer *w, const char *x, int axis, int start, int count)
{
    return add(w, "slice", NAMES(x),
               WITH(N("axis", axis), N("start", start), N("stop", start + count)));
}

static struct writer with_own_nodes(struct writer w)
{
    w.nodes = pool_array(w.pool, MAX_NODES, sizeof *w.nodes);
    w.count = 0;
    return w;
}

static void write_scan(struct writer *w, struct loop_spec loop, const char *const *in,
                       const char **out)
{
    struct writer inner = with_own_nodes(*w);
    struct input_spec inputs[ARGUMENTS] = {0};
    const char *names[ARGUMENTS], *given[1 + ARGUMENTS] = {constant(w, loop.steps, "int32")};
    for (int i = 0; i < loop.inputs; i++) {
        inputs[i].name = names[i] = numbered(w, "in", '_', i);
        given[1 + i] = in[i];
    }
    loop.step(&inner, names, out);
    w->draws = inner.draws;
    struct graph_spec body = {
        loop.inputs,  keep(w, inputs, sizeof inputs),
        inner.count,  inner.nodes,
        loop.outputs, (const char *const *)keep(w, (const void *)out, loop.outputs * sizeof *out)};
    const char *scan =
        add(w, "scan", 1 + loop.inputs, given,
            WITH({"body", ATTRIBUTE_SUBGRAPH, .subgraph = keep(w, &body, sizeof body)},
                 N("states", loop.states), N("sequences", loop.sequences), N("axis", loop.axis),
                 N("reverse", loop.reverse)));
    for (int i = 0; i < loop.outputs; i++)
        out[i] = numbered(w, scan, ':', i);
}

static void write_out(struct writer *w, struct loop_spec loop, const char *const *in,
                      const char **out)
{
    const char *now[ARGUMENTS] = {0}, *stacks[STATES + 2][16];
    memcpy((void *)now, (const void *)in, loop.inputs * sizeof *in);
    uint32_t draws = w->draws;
    for (int step = 0; step < loop.steps; step++) {
        int at = loop.reverse ? loop.steps - 1 - step : step;
        for (int i = loop.states; i < loop.states + loop.sequences; i++)
            now[i] = add(w, "squeeze", NAMES(slice(w, in[i], loop.axis, at, 1)),
                         WITH(N("axis", loop.axis)));
        w->draws = draws;
        loop.step(w, now, out);
        memcpy((void *)now, (const void *)out, loop.states * sizeof *out);
        for (int i = loop.states; i < loop.outputs; i++)
            stacks[i][at] = add(w, "expand_dims", NAMES(out[i]), WITH(N("axis", loop.axis)));
    }
    for (int i = loop.states; i < loop.outputs; i++)
        out[i] = add(w, "concatenate", loop.steps, stacks[i], WITH(N("axis", loop.axis)));
}

static void write_loop(struct writer *w, struct loop_spec loop, const char *const *in,
                       const char **out)
{
    (w->choices.unrolled ? write_out : write_scan)(w, loop, in, out);
}

static const char *inner_loop(struct writer *w, const char *a, const char *b, const char *kernel);

/* h = tanh(h W + x), where x is a number for each row. */
static void inner_step(struct writer *w, const char *const *in, const char **out)
{
    const char *x = add(w, "expand_dims", NAMES(in[1]), WITH(N("axis", 1)));
    out[0] = OP("tanh", OP("add", OP("dense", in[0], in[2]), x));
    if (w->choices.is_deep && w->inner_loops + 1 < MAX_SUBGRAPH_DEPTH)
        out[0] = inner_loop(w, out[0], in[0], in[2]);
    out[1] = add(w, "mean", NAMES(draw(w, 2) ? out[0] : in[0]), WITH(AXES(1)));
}

static const char *inner_loop(struct writer *w, const char *a, const char *b, const char *kernel)
{
    const char *out[2] = {0};
    int steps = 1 + draw(w, LESSER(w->units, w->choices.is_deep ? 2 : 3));
    w->inner_loops++;
    write_loop(w, (struct loop_spec){inner_step, 1, 1, 3, 2, steps, 1, draw(w, 2)},
               (const char *[]){a, slice(w, b, 1, 0, steps), kernel}, out);
    w->inner_loops--;
    return draw(w, 2) ? out[0] : OP("multiply", out[0], slice(w, out[1], 1, 0, 1));
}

static const char *normalize(struct writer *w, const char *x, int axis)
{
    x = OP("subtract", x, add(w, "mean", NAMES(x), WITH(AXES(axis), N("keepdims", 1))));
    const char *variance =
        add(w, "mean", NAMES(OP("square", x)), WITH(AXES(axis), N("keepdims", 1)));
    return OP("multiply", x, OP("rsqrt", OP("add", variance, constant(w, 0.5, "float32"))));
}

static const char *gates(struct writer *w, const char *x, const char *kernel)
{
    const char *wide = OP("dense", x, kernel), *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = slice(w, wide, 1, i * w->units, w->units);
    return OP("add", OP("multiply", OP("sigmoid", parts[2]), parts[0]),
              OP("tanh", parts[draw(w, 2)]));
}

static const char *outer_product(struct writer *w, const char *a, const char *b)
{
    const char *column = add(w, "expand_dims", NAMES(a), WITH(N("axis", 2)));
    const char *row = add(w, "expand_dims", NAMES(b), WITH(N("axis", 1)));
    return add(w, "mean", NAMES(OP("sin", OP("matmul", column, row))), WITH(AXES(1 + draw(w, 2))));
}

static const char *slope(struct writer *w, const char *a, const char *b, const char *kernel)
{
    const char *source = OP("identity", a);
    const char *y = draw(w, 2) ? OP("dense", source, kernel) : inner_loop(w, source, b, kernel);
    return OP("gradient", OP("sum", OP("sin", OP("add", y, b))), source);
}

static const char *one_step_of_gru(struct writer *w, const char *a, const char *b,
                                   const char *kernel)
{
    const char *x = add(w, "expand_dims", NAMES(a), WITH(N("axis", 1)));
    return numbered(w, OP("gru", x, kernel, kernel, "", b), ':', 1);
}

/* Each of these depends on the size of the whole batch, or on the row's place in it. */
static const char *by_position(struct writer *w, const char *a, const char *count)
{
    const char *rows = add(w, "length", NAMES(a), WITH(N("axis", 0)));
    switch (draw(w, 3)) {
    case 0:
        return OP("divide", a, rows);
    case 1:
        return OP("add", a,
                  add(w, "expand_dims", NAMES(OP("divide", OP("arange", rows), rows)),
                      WITH(N("axis", 1))));
    default:
        return OP("multiply", a,
                  add(w, "random_uniform", NAMES(count, rows, constant(w, w->units, "int32")),
                      WITH(N("seed", 5))));
    }
}

/* Each of these is (batch, units). */
static const char *random_value_of(struct writer *w, const char *const *in, const char *a,
                                   const char *b)
{
    switch (draw(w, w->choices.inner_gradients ? 26 : 20)) {
    case 0:
        return OP("tanh", a);
    case 1:
        return OP("add", a, b);
    case 2:
        return OP("multiply", OP("sigmoid", a), b);
    case 3:
        return OP("dense", a, in[W], in[BIAS]);
    case 4:
        return gates(w, a, in[V]);
    case 5:
        return OP("multiply", normalize(w, a, 1), in[BIAS]);
    case 6:
        return OP("where", OP("greater", in[MASK], constant(w, 0, "float32")), a, b);
    case 7:
        return slice(w, add(w, "concatenate", NAMES(a, b), WITH(N("axis", 1))), 1,
                     draw(w, w->units + 1), w->units);
    case 8:
        return OP("softmax", a);
    case 9:
        return OP("subtract", OP("embedding", in[TABLE], in[WORDS]), a);
    case 10:
        return add(w, "broadcast", NAMES(OP("tanh", in[BIAS])),
                   WITH(INTEGERS_ATTRIBUTE("shape", w->batch, w->units)));
    case 11:
        return add(w, "dropout", NAMES(a, in[COUNT]), WITH(N("rate", 0.2), N("seed", 3)));
    case 12:
        return inner_loop(w, a, b, in[W]);
    case 13:
        return outer_product(w, a, b);
    case 14:
        return OP("add", OP("stop_gradient", a), b);
    case 15:
        return normalize(w, a, 0);
    case 16:
        return add(w, "matmul", NAMES(a, in[W]), WITH(N("transpose_b", 1)));
    case 17:
        return add(w, "slice", NAMES(OP("sin", a)), WITH(N("axis", draw(w, 2)), N("step", -1)));
    case 18:
        return one_step_of_gru(w, a, b, in[V]);
    case 19:
        return by_position(w, a, in[COUNT]);
    default:
        return slope(w, a, b, in[W]);
    }
}

static void random_step(struct writer *w, const char *const *in, const char **out)
{
    const char *values[MAX_VALUES] = {in[H], in[C], in[X], in[X]};
    int count = 4;
    if (w->choices.is_deep)
        values[count++] = inner_loop(w, in[H], in[X], in[W]);
    for (int end = count + draw(w, w->choices.is_deep ? 2 : 10); count < end; count++) {
        const char *a = values[draw(w, 2) ? count - 1 : draw(w, count)],
                   *b = values[draw(w, count)];
        values[count] = random_value_of(w, in, a, b);
    }
    for (int i = 0; i < STATES + 2; i++) {
        int chosen = count - 1 - draw(w, draw(w, 2) ? count : 2);
        /* A state that grew for many steps would magnify rounding. */
        bool is_bounded = i < COUNT && (draw(w, 2) || (w->steps > 3 && chosen >= 4));
        out[i] = is_bounded ? OP("tanh", values[chosen]) : values[chosen];
    }
    out[COUNT] = OP("add", in[COUNT], constant(w, 1, "int32"));
    out[STATES] = draw(w, 2) ? out[H] : out[STATES];
}

/* Some of the results, chosen at random, become outputs and terms of the loss. */
static const char *sum_some(struct writer *w, const char *const *results, int count,
                            const char **outputs, size_t *output_count)
{
    const char *loss = constant(w, 0, "float32");
    for (int i = 0, sure = draw(w, count); i < count; i++) {
        if (i == sure || draw(w, 2))
            loss = OP("add", loss, OP("sum", OP("sin", results[i])));
        if (draw(w, 2))
            outputs[(*output_count)++] = results[i];
    }
    return loss;
}

struct graph_spec random_graph(struct pool *pool, struct graph_choices choices)
{
    struct writer writer = with_own_nodes((struct writer){pool, .choices = choices}), *w = &writer;
    int32_t b = w->batch = (int32_t[]){1, 2, 5, 17, 3, 8}[draw(w, 4) + 2 * choices.for_splits];
    int32_t u = w->units = (int32_t[]){1, 3, 8, 19}[draw(w, 4)];
    if (choices.is_wide) {
        b = w->batch += 20;
        u = w->units = 5 * u + 40;
    }
    int32_t t = w->steps = (int32_t[]){1, 2, 3, 9, 11}[draw(w, choices.twice ? 4 : 5)],
            axis = draw(w, 2) || choices.for_splits;
    int32_t first = axis ? b : t, second = axis ? t : b;
    const struct input_spec inputs[] = {{"h", SHAPE(b, u)},
                                        {"c", SHAPE(b, u)},
                                        {"count", COUNTER},
                                        {"x", SHAPE(first, second, u)},
                                        {"mask", SHAPE(first, second, 1)},
                                        {"words", IDS(first, second)},
                                        {"w", SHAPE(u, u)},
                                        {"v", SHAPE(u, 3 * u)},
                                        {"bias", SHAPE(u)},
                                        {"table", SHAPE(3, u)}};
    const char *names[ARGUMENTS], *out[STATES + 2], *outputs[16], *gradients[7];
    for (int i = 0; i < ARGUMENTS; i++)
        names[i] = inputs[i].name;
    write_loop(
        w,
        (struct loop_spec){random_step, STATES, W - X, ARGUMENTS, STATES + 2, t, axis, draw(w, 2)},
        names, out);
    size_t output_count = 0;
    const char *loss = sum_some(w, (const char *[]){out[H], out[C], out[STATES], out[STATES + 1]},
                                4, outputs, &output_count);
    /* The counter has no rows, though the loop that gives it has. */
    loss = OP("multiply", loss, OP("divide", out[COUNT], constant(w, t, "float32")));
    for (int order = 0; order <= choices.twice; order++) {
        for (int i = 0; order > 0 && i < 7; i += 1 + draw(w, 3))
            loss = OP("add", loss, OP("mean", OP("square", gradients[i])));
        const char *gradient = OP("gradient", loss, "x", "w", "h", "c", "v", "bias", "table");
        for (int i = 0; i < 7; i++)
            gradients[i] = numbered(w, gradient, ':', i);
    }
    for (int i = 0; i < 7; i++)
        if (i < 2 || draw(w, 4))
            outputs[output_count++] = gradients[i];
    return (struct graph_spec){
        COUNT_OF(inputs), keep(w, inputs, sizeof inputs),
        w->count,         w->nodes,
        output_count,     (const char *const *)keep(w, (const void *)outputs, sizeof outputs)};
}
