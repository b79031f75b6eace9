#include "recurrent_experiment.h"

#include "check.h"
#include "engine/ir/recurrent.h"

#include <math.h>
#include <stdio.h>

/* As a share of the largest magnitude in a result, or of the size of a gradient. */
#define TOLERANCE 3e-5
/* Of both differences for a second derivative, where rounding grows with its inverse square. */
#define SECOND_STEP 1e-4
#define HAS(bits, index) ((bits) >> (index) & 1)

static const char *const input_names[] = {"x",      "kernel", "recurrent", "bias",
                                          "hidden", "cell",   "mask"};
static const char *const result_names[] = {"rnn", "rnn:1", "rnn:2", "rnn:3"};

uint32_t draw(uint32_t *seed, uint32_t limit)
{
    *seed = *seed * 747796405u + 2891336453u;
    uint32_t word = ((*seed >> ((*seed >> 28) + 4)) ^ *seed) * 277803737u;
    return ((word >> 22) ^ word) % limit;
}

static double *zeros(long count)
{
    double *data = calloc((size_t)count, sizeof *data);
    if (!data)
        abort();
    return data;
}

static struct shape input_shape(const struct plain_layer *l, enum plain_input input)
{
    int32_t batch = (int32_t)l->batch, steps = (int32_t)l->steps, inputs = (int32_t)l->inputs;
    int32_t units = (int32_t)l->units, width = (int32_t)plain_gates(l) * units;
    struct shape bias = plain_gates(l) == 3 && l->reset_after ? SHAPE(2, width) : SHAPE(width);
    const struct shape shapes[] = {
        SHAPE(batch, steps, inputs), SHAPE(inputs, width), SHAPE(units, width), bias,
        SHAPE(batch, units),         SHAPE(batch, units),  SHAPE(batch, steps)};
    return shapes[input];
}

static struct shape result_shape(const struct plain_layer *l, enum plain_result result)
{
    return result == OUT_SEQUENCE ? SHAPE((int32_t)l->batch, (int32_t)l->steps, (int32_t)l->units)
                                  : input_shape(l, IN_HIDDEN);
}

static uint32_t add_input(struct experiment *e, const char *name, struct shape shape)
{
    e->inputs[e->graph.input_count] = (struct input_spec){name, shape};
    return (uint32_t)e->graph.input_count++;
}

/* With NULL it makes up a name. */
static struct node_spec *add_node(struct experiment *e, const char *name, const char *operation,
                                  size_t count, const char *const *inputs)
{
    size_t index = e->graph.node_count++;
    for (size_t i = 0; i < count; i++)
        e->links[index][i] = inputs[i];
    snprintf(e->names[index], sizeof *e->names, "n%d", (uint8_t)index);
    e->nodes[index] =
        (struct node_spec){name ? name : e->names[index], operation, count, e->links[index], NONE};
    return &e->nodes[index];
}

static void add_layer(struct experiment *e)
{
    const struct plain_layer *l = &e->c.layer;
    const char *inputs[PLAIN_INPUTS + 1];
    size_t count = 0;
    for (int i = 0; i < PLAIN_INPUTS; i++) {
        if (HAS(e->c.given, i))
            e->input_at[i] = add_input(e, input_names[i], input_shape(l, i));
        if (i != IN_CELL || plain_gates(l) == 4)
            inputs[count++] = HAS(e->c.given, i) ? input_names[i] : "";
    }
    e->step_at = add_input(e, inputs[count++] = "step", COUNTER);
    const struct attribute attributes[] = {
        TEXT_ATTRIBUTE("activation", l->activation),
        TEXT_ATTRIBUTE("direction", l->direction),
        NUMBER_ATTRIBUTE("zero_output_for_mask", l->zero_output_for_mask),
        NUMBER_ATTRIBUTE("dropout", e->c.dropout),
        NUMBER_ATTRIBUTE("recurrent_dropout", e->c.recurrent_dropout),
        NUMBER_ATTRIBUTE("seed", e->c.seed),
        TEXT_ATTRIBUTE("recurrent_activation", l->gate_activation),
        NUMBER_ATTRIBUTE("reset_after", l->reset_after)};
    memcpy(e->attributes, attributes, sizeof attributes);
    struct node_spec *node = add_node(e, "rnn", l->operation, count, inputs);
    node->attributes = e->attributes;
    node->attribute_count = COUNT_OF(attributes) - (plain_gates(l) != 3) - (plain_gates(l) == 1);
    if (e->c.precision)
        e->attributes[node->attribute_count++] =
            (struct attribute)TEXT_ATTRIBUTE("precision", e->c.precision);
}

/* Makes the layer, which is the only node so far, the body of a scan of all the inputs. */
static void put_in_scan(struct experiment *e)
{
    static const struct attribute two[] = {NUMBER_ATTRIBUTE("value", 2),
                                           TEXT_ATTRIBUTE("dtype", "int32")};
    e->layer = e->nodes[0];
    e->body = (struct graph_spec){
        e->graph.input_count, e->inputs, 1, &e->layer, 3 + (plain_gates(&e->c.layer) == 4),
        result_names};
    e->body_attribute = (struct attribute){"body", ATTRIBUTE_SUBGRAPH, .subgraph = &e->body};
    e->nodes[0] = (struct node_spec){"count", "constant", NONE, COUNT_OF(two), two};
    const char *inputs[2 + PLAIN_INPUTS] = {"count"};
    for (size_t i = 0; i < e->graph.input_count; i++)
        inputs[1 + i] = e->inputs[i].name;
    struct node_spec *scan = add_node(e, "rnn", "scan", 1 + e->graph.input_count, inputs);
    scan->attribute_count = 1;
    scan->attributes = &e->body_attribute;
}

static const char *mean_of_steps(struct experiment *e, const char *stack)
{
    static const struct attribute first_axis = {"axes", ATTRIBUTE_INTEGERS, .count = 1};
    struct node_spec *mean = add_node(e, NULL, "mean", NAMES(stack));
    mean->attribute_count = 1;
    mean->attributes = &first_axis;
    return mean->name;
}

/* `total`, if there is one, plus the sum of a times b. */
static const char *add_product(struct experiment *e, const char *total, const char *a,
                               const char *b)
{
    const char *product = add_node(e, NULL, "multiply", NAMES(a, b))->name;
    const char *sum = add_node(e, NULL, "sum", NAMES(product))->name;
    return total ? add_node(e, NULL, "add", NAMES(total, sum))->name : sum;
}

/* The outputs are the results that are read, and then the gradients. */
static void design(struct experiment *e)
{
    static const char *const weights[] = {"w0", "w1", "w2", "w3"};
    static const char *const gradients[][6] = {{"d", "d:1", "d:2", "d:3", "d:4", "d:5"},
                                               {"e", "e:1", "e:2", "e:3", "e:4", "e:5"}};
    e->graph = (struct graph_spec){0, e->inputs, 0, e->nodes, 0, e->outputs};
    add_layer(e);
    if (e->c.in_scan)
        put_in_scan(e);
    const char *links[1 + PLAIN_INPUTS] = {NULL};
    for (int i = 0; i < PLAIN_RESULTS; i++) {
        if (!HAS(e->c.read, i))
            continue;
        const char *result = result_names[i - (i == OUT_LAST && plain_gates(&e->c.layer) != 4)];
        result = e->c.in_scan ? mean_of_steps(e, result) : result;
        e->outputs[e->graph.output_count++] = result;
        e->weights_at[i] = add_input(e, weights[i], result_shape(&e->c.layer, i));
        links[0] = add_product(e, links[0], result, weights[i]);
    }
    size_t sources = 0;
    for (int i = 0; i < PLAIN_INPUTS; i++)
        if (HAS(e->c.sources, i))
            links[++sources] = input_names[i];
    if (e->c.twice) {
        add_node(e, gradients[1][0], "gradient", 1 + sources, links);
        links[0] = NULL;
        for (size_t i = 0; i < sources; i++)
            links[0] = add_product(e, links[0], gradients[1][i],
                                   add_node(e, NULL, "stop_gradient", NAMES(links[1 + i]))->name);
    }
    for (int node = 0; node < e->c.gradients; node++) {
        add_node(e, gradients[node][0], "gradient", 1 + sources, links);
        for (size_t i = 0; i < sources; i++)
            e->outputs[e->graph.output_count++] = gradients[node][i];
    }
}

/* Weights shrink as the layer grows, so that its sums stay near 1. */
void experiment_open(struct experiment *e, const struct recurrent_case *c, struct backend *backend)
{
    struct error error;
    *e = (struct experiment){.c = *c};
    struct plain_layer *l = &e->c.layer;
    design(e);
    assert_succeeds(test_graph_open_with(&e->test, backend,
                                         &(struct test_graph_spec){.graph = e->graph},
                                         (struct compile_options){.splits = c->splits}, &error));
    for (int input = 0; input < PLAIN_INPUTS; input++) {
        if (!HAS(c->given, input))
            continue;
        int32_t count;
        float *data = test_graph_input(&e->test, e->input_at[input], &count);
        long fan = input == IN_KERNEL ? l->inputs : (input == IN_RECURRENT_KERNEL ? l->units : 1);
        l->in[input] = zeros(count);
        for (int32_t i = 0; i < count; i++)
            l->in[input][i] = data[i] *= 2 / sqrtf((float)fan);
    }
    for (int i = 0; i < PLAIN_RESULTS; i++)
        e->results[i] = zeros(shape_elements(result_shape(l, i)));
    if (c->dropout > 0)
        l->input_factors = zeros(l->batch * plain_gates(l) * l->inputs);
    if (c->recurrent_dropout > 0)
        l->hidden_factors = zeros(l->batch * plain_gates(l) * l->units);
}

void experiment_close(struct experiment *e)
{
    test_graph_close(&e->test);
    for (int i = 0; i < PLAIN_INPUTS; i++)
        free(e->c.layer.in[i]);
    for (int i = 0; i < PLAIN_RESULTS; i++)
        free(e->results[i]);
    free(e->c.layer.input_factors);
    free(e->c.layer.hidden_factors);
}

/* Rows are empty, whole, padded on either side or full of holes; now and then all are empty. */
static void draw_mask(struct experiment *e)
{
    struct plain_layer *l = &e->c.layer;
    uint32_t *seed = &e->c.seed;
    int32_t count;
    float *mask = test_graph_input(&e->test, e->input_at[IN_MASK], &count);
    uint32_t patterns = draw(seed, 20) == 0 ? 1 : 6;
    for (long row = 0; row < l->batch; row++) {
        uint32_t pattern = draw(seed, patterns), edge = draw(seed, (uint32_t)l->steps);
        for (long step = 0; step < l->steps; step++) {
            const bool valid[] = {false,        true,          step <= edge,
                                  step >= edge, draw(seed, 2), draw(seed, 4)};
            float truth = step % 2 ? 1 : -2;
            l->in[IN_MASK][row * l->steps + step] = mask[row * l->steps + step] =
                valid[pattern] ? truth : 0;
        }
    }
}

static struct {
    struct experiment *experiment;
    bool (*execute)(struct backend *, const struct instruction *, const struct span *, struct span,
                    struct error *);
} watched;

static void fetch(struct backend *backend, double *to, struct span from, long count)
{
    struct error error;
    float *floats = (float *)zeros(count);
    assert_succeeds(backend->download(backend, floats, from, count * sizeof *floats, &error) &&
                    backend->wait(backend, NULL, &error));
    for (long i = 0; i < count; i++)
        to[i] = floats[i];
    free(floats);
}

/* Factors that the gates share have been applied to the input already; its first step shows them.
 */
static void infer_input_factors(struct backend *backend, struct plain_layer *l, struct span x)
{
    long count = l->batch * l->steps * l->inputs, gates = plain_gates(l);
    double *dropped = zeros(count);
    fetch(backend, dropped, x, count);
    for (long i = 0; i < l->batch * gates * l->inputs; i++) {
        long at = i / (gates * l->inputs) * l->steps * l->inputs + i % l->inputs;
        l->input_factors[i] = dropped[at] / l->in[IN_X][at];
    }
    free(dropped);
}

static bool watch(struct backend *backend, const struct instruction *instruction,
                  const struct span *o, struct span scratch, struct error *error)
{
    struct plain_layer *l = &watched.experiment->c.layer;
    long masks = l->batch * plain_gates(l);
    if (instruction->kind == INSTRUCTION_RECURRENT) {
        watched.experiment->has_library_plan = instruction->prepared != NULL;
        if (l->hidden_factors)
            fetch(backend, l->hidden_factors, o[FORWARD_HIDDEN_FACTORS], masks * l->units);
        if (l->input_factors && o[FORWARD_INPUT_FACTORS].buffer)
            fetch(backend, l->input_factors, o[FORWARD_INPUT_FACTORS], masks * l->inputs);
        else if (l->input_factors)
            infer_input_factors(backend, l, o[FORWARD_X]);
    }
    return watched.execute(backend, instruction, o, scratch, error);
}

void experiment_step(struct experiment *e, int32_t step, bool watches)
{
    struct backend *backend = e->test.workspace->backend;
    struct error error;
    int32_t count;
    *(int32_t *)test_graph_input(&e->test, e->step_at, &count) = step;
    if (HAS(e->c.given, IN_MASK))
        draw_mask(e);
    watched.experiment = e;
    watched.execute = backend->execute;
    backend->execute = watches ? watch : backend->execute;
    bool stepped = test_graph_step(&e->test, &error);
    backend->execute = watched.execute;
    watched.experiment = NULL;
    assert_succeeds(stepped);
    assert_int_equal(*e->test.buffers.halted, 0);
}

/* Leaves the reference's results in the experiment. */
static double reference_loss(struct experiment *e)
{
    plain_run(&e->c.layer, e->results);
    double loss = 0;
    for (int result = 0; result < PLAIN_RESULTS; result++) {
        int32_t count = 0;
        const float *weights = HAS(e->c.read, result)
                                   ? test_graph_input(&e->test, e->weights_at[result], &count)
                                   : NULL;
        for (int32_t i = 0; i < count; i++)
            loss += e->results[result][i] * weights[i];
    }
    return loss;
}

static void move_along_sources(struct experiment *e, double share)
{
    for (int input = 0; input < PLAIN_INPUTS; input++) {
        int32_t count = 0;
        const float *fixed = HAS(e->c.sources, input)
                                 ? test_graph_input(&e->test, e->input_at[input], &count)
                                 : NULL;
        for (int32_t i = 0; i < count; i++)
            e->c.layer.in[input][i] += share * fixed[i];
    }
}

/* The loss's gradient times the sources is its slope in their direction. */
static double reference_slope(struct experiment *e)
{
    move_along_sources(e, SECOND_STEP);
    double rise = reference_loss(e);
    move_along_sources(e, -2 * SECOND_STEP);
    rise -= reference_loss(e);
    move_along_sources(e, SECOND_STEP);
    return rise / (2 * SECOND_STEP);
}

static void compare(const struct experiment *e, uint32_t output, double got, double wanted,
                    double scale)
{
    const struct plain_layer *l = &e->c.layer;
    if (!(fabs(got - wanted) <= TOLERANCE * scale))
        FAIL_TEST("%s(%ld) of (%ld, %ld, %ld), %s, %s and %s, reset_after %d, zeros %d, dropout "
                  "%g and %g, given %#x, sources %#x, read %#x: %s gives %.9g, not %.9g",
                  l->operation, l->units, l->batch, l->steps, l->inputs, l->direction,
                  l->activation, l->gate_activation, l->reset_after, l->zero_output_for_mask,
                  e->c.dropout, e->c.recurrent_dropout, e->c.given, e->c.sources, e->c.read,
                  e->outputs[output], got, wanted);
}

/* Every element moves at once, each up or down by chance, so one difference tests them all. */
static void check_gradient(struct experiment *e, uint32_t output, double *input)
{
    const double step = e->c.twice ? SECOND_STEP : 1e-7;
    int32_t count;
    const float *gradient = test_graph_output(&e->test, output, &count);
    double *original = memcpy(zeros(count), input, count * sizeof *input), *signs = zeros(count);
    double got = 0, squares = 0, losses[2];
    for (int32_t i = 0; i < count; i++) {
        signs[i] = draw(&e->c.seed, 2) ? 1 : -1;
        got += signs[i] * gradient[i];
        squares += (double)gradient[i] * gradient[i];
    }
    for (int side = 0; side < 2; side++) {
        for (int32_t i = 0; i < count; i++)
            input[i] = original[i] + signs[i] * (side ? -step : step);
        losses[side] = e->c.twice ? reference_slope(e) : reference_loss(e);
    }
    memcpy(input, original, count * sizeof *input);
    free(original);
    free(signs);
    /* The floor is for gradients whose terms cancel. */
    compare(e, output, got, (losses[0] - losses[1]) / (2 * step), fmax(sqrt(squares), 1e-2));
}

void experiment_check(struct experiment *e)
{
    uint32_t output = 0;
    reference_loss(e);
    for (int result = 0; result < PLAIN_RESULTS; result++) {
        if (!HAS(e->c.read, result))
            continue;
        int32_t count;
        const float *got = test_graph_output(&e->test, output, &count);
        assert_true(shape_equal(e->test.plan->program->outputs[output]->shape,
                                result_shape(&e->c.layer, result)));
        double scale = 1e-2;
        for (int32_t i = 0; i < count; i++)
            scale = fmax(scale, fabs(e->results[result][i]));
        for (int32_t i = 0; i < count; i++)
            compare(e, output, got[i], e->results[result][i], scale);
        output++;
    }
    for (int node = 0; node < e->c.gradients; node++)
        for (int input = 0; input < PLAIN_INPUTS; input++)
            if (HAS(e->c.sources, input))
                check_gradient(e, output++, e->c.layer.in[input]);
}
