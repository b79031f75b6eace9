/* Seeded random graphs of movement, broadcasts and reductions, held to the reference: every node's
 * result, and the gradient of the last one's sine against finite differences. */
#include "cases.h"
#include "check.h"
#include "engine/backend/kernels/scalar.h"
#include "reference.h"

#define ROUNDS 250
#define DRAWN_NODES 9
#define VALUES (1 + DRAWN_NODES + 2)
#define MOST_ELEMENTS 600
#define TOLERANCE 1e-4

static const char *const names[VALUES] = {"x", "1", "2", "3", "4",    "5",
                                          "6", "7", "8", "9", "sine", "loss"};

/* Value 0 is the input, and node i makes value i + 1. */
struct composition {
    uint32_t seed, draws;
    struct tensor values[VALUES];
    struct node_spec nodes[VALUES];
    int sources[VALUES][3];
    const char *inputs[VALUES][3];
    struct attribute attributes[VALUES][4];
};

static int draw(struct composition *c, int least, int most)
{
    return least + (int)(random_uniform(c->seed, 0, 0, c->draws++) * (float)(most - least + 1));
}

#define ONE_OF(c, ...)                                                                             \
    ((const char *[]){                                                                             \
        __VA_ARGS__}[draw(c, 0, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *) - 1)])

static void set(struct composition *c, int node, const char *name, double number)
{
    c->attributes[node][c->nodes[node].attribute_count++] =
        (struct attribute)NUMBER_ATTRIBUTE(name, number);
}

static struct attribute *set_list(struct composition *c, int node, const char *name)
{
    struct attribute *list = &c->attributes[node][c->nodes[node].attribute_count++];
    *list = (struct attribute){.name = name, .kind = ATTRIBUTE_INTEGERS};
    return list;
}

static void add_input(struct composition *c, int node, int value)
{
    c->sources[node][c->nodes[node].input_count] = value;
    c->inputs[node][c->nodes[node].input_count++] = names[value];
}

static const char *draw_along_axis(struct composition *c, int node, struct shape x)
{
    int axis = draw(c, -x.rank, x.rank - 1), length = x.dims[(axis + x.rank) % x.rank];
    set(c, node, "axis", axis);
    switch (draw(c, 0, 5)) {
    case 0:
        set(c, node, "before", draw(c, 0, 2));
        set(c, node, "after", draw(c, 0, 2));
        set(c, node, "value", draw(c, -9, 9) / 4.0 + 0.125);
        return "pad";
    case 1:
        set(c, node, "count", draw(c, 1, 3));
        return ONE_OF(c, "tile", "repeat");
    case 2:
        for (int more = draw(c, 0, 2); more > 0; more--)
            add_input(c, node, draw(c, 0, node));
        return "concatenate";
    case 3:
        return ONE_OF(c, "cumsum", "softmax", "log_softmax", "expand_dims", "squeeze");
    default:
        for (int bound = 0; bound < 2; bound++)
            if (draw(c, 0, 1))
                set(c, node, bound ? "stop" : "start", draw(c, -length - 1, length + 1));
        set(c, node, "step", draw(c, -3, 3));
        return "slice";
    }
}

static const char *draw_with_list(struct composition *c, int node, struct shape x)
{
    int kind = draw(c, 0, 3);
    struct attribute *list = set_list(c, node, kind < 2 ? "axes" : "shape");
    if (kind == 0) {
        for (; list->count < x.rank; list->count++) {
            int other = draw(c, 0, list->count);
            list->integers[list->count] = list->integers[other];
            list->integers[other] = list->count;
        }
        return "transpose";
    }
    if (kind == 1) {
        for (int axis = 0; axis < x.rank; axis++)
            if (draw(c, 0, 2) == 0)
                list->integers[list->count++] = axis;
        set(c, node, "keepdims", draw(c, 0, 1));
        return ONE_OF(c, "sum", "mean", "max", "min");
    }
    for (int rank = draw(c, 1, 4); list->count < rank;)
        list->integers[list->count++] = draw(c, 0, 1) ? 0 : draw(c, 1, 3);
    if (kind == 2)
        list->integers[draw(c, 0, list->count - 1)] = -1;
    return kind == 2 ? "reshape" : "broadcast";
}

static const char *draw_operation(struct composition *c, int node, struct shape x)
{
    switch (draw(c, 0, 9)) {
    case 0:
    case 1:
        add_input(c, node, draw(c, 0, node));
        return ONE_OF(c, "add", "subtract", "multiply");
    case 2:
        add_input(c, node, draw(c, 0, node));
        set(c, node, "transpose_a", draw(c, 0, 1));
        set(c, node, "transpose_b", draw(c, 0, 1));
        return "matmul";
    case 3:
        set(c, node, "size", draw(c, 1, 4));
        set(c, node, "stride", draw(c, 1, 3));
        c->attributes[node][c->nodes[node].attribute_count++] =
            (struct attribute)TEXT_ATTRIBUTE("padding", ONE_OF(c, "valid", "same"));
        return ONE_OF(c, "max_pool1d", "average_pool1d");
    default:
        return x.rank > 0 && draw(c, 0, 1) ? draw_along_axis(c, node, x)
                                           : draw_with_list(c, node, x);
    }
}

static void start_node(struct composition *c, int node)
{
    c->nodes[node] =
        (struct node_spec){names[node + 1], "", 0, c->inputs[node], 0, c->attributes[node]};
    add_input(c, node, node);
}

static void evaluate(struct composition *c, int node)
{
    struct tensor inputs[3], results[MAX_RESULTS];
    for (size_t i = 0; i < c->nodes[node].input_count; i++)
        inputs[i] = c->values[c->sources[node][i]];
    reference_run(&c->nodes[node], inputs, results);
    free(c->values[node + 1].data);
    c->values[node + 1] = results[0];
}

/* The engine says which draws are well formed, and the reference what they give. */
static void compose(struct composition *c, struct backend *backend, struct input_spec *input)
{
    for (int node = 0; node < DRAWN_NODES;) {
        start_node(c, node);
        c->nodes[node].operation = draw_operation(c, node, c->values[node].shape);
        struct test_graph_spec spec = {{1, input, (size_t)node + 1, c->nodes, 1, &names[node + 1]},
                                       NONE};
        struct test_graph test;
        struct error error;
        bool accepted = test_graph_open(&test, backend, &spec, &error);
        assert_true(accepted || error.code == ERROR_INVALID);
        if (accepted && shape_elements(test.plan->program->outputs[0]->shape) <= MOST_ELEMENTS)
            evaluate(c, node++);
        test_graph_close(&test);
    }
    for (int node = DRAWN_NODES; node < VALUES - 1; node++) {
        start_node(c, node);
        c->nodes[node].operation = node == DRAWN_NODES ? "sin" : "sum";
    }
}

static double loss_with(struct composition *c, int element, double change)
{
    double original = c->values[0].data[element];
    c->values[0].data[element] += change;
    for (int node = 0; node < VALUES - 1; node++)
        evaluate(c, node);
    c->values[0].data[element] = original;
    return c->values[VALUES - 1].data[0];
}

/* `scale` is the largest magnitude that has been met so far, whose rounding later nodes inherit. */
static void compare(const struct composition *c, const char *what, const float *got,
                    struct tensor wanted, double *scale)
{
    for (int i = 0; i < shape_elements(wanted.shape); i++)
        *scale = fmax(*scale, fabs(wanted.data[i]));
    for (int i = 0; i < shape_elements(wanted.shape); i++)
        if (!(fabs(got[i] - wanted.data[i]) <= TOLERANCE * *scale))
            FAIL_TEST("seed %u: %s[%d] is %.9g, not %.9g", c->seed, what, i, got[i],
                      wanted.data[i]);
}

static void check(struct composition *c, const struct test_graph *test)
{
    const double step = 1e-7;
    struct tensor derivatives = tensor_zeros(c->values[0].shape);
    for (int i = 0; i < shape_elements(derivatives.shape); i++)
        derivatives.data[i] = (loss_with(c, i, step) - loss_with(c, i, -step)) / (2 * step);
    loss_with(c, 0, 0);
    int32_t count;
    double scale = 1;
    for (uint32_t node = 0; node < DRAWN_NODES; node++) {
        assert_string_equal(shape_text(test->plan->program->outputs[node]->shape).text,
                            shape_text(c->values[node + 1].shape).text);
        compare(c, c->nodes[node].operation, test_graph_output(test, node, &count),
                c->values[node + 1], &scale);
    }
    compare(c, "the gradient", test_graph_output(test, DRAWN_NODES, &count), derivatives, &scale);
    free(derivatives.data);
}

void random_compositions_match_the_reference(void **state)
{
    for (uint32_t seed = 0; seed < ROUNDS; seed++) {
        struct composition c = {.seed = seed};
        struct input_spec input = {names[0], {.rank = draw(&c, 2, 4)}};
        for (int axis = 0; axis < input.shape.rank; axis++)
            input.shape.dims[axis] = draw(&c, 1, 7 - input.shape.rank);
        c.values[0] = tensor_zeros(input.shape);
        compose(&c, *state, &input);
        c.nodes[VALUES - 1] = (struct node_spec)NODE("d", "gradient", "loss", "x");
        struct test_graph_spec spec = {
            {1, &input, VALUES, c.nodes, NAMES("1", "2", "3", "4", "5", "6", "7", "8", "9", "d")},
            NONE};
        struct test_graph test;
        struct error error;
        int32_t count;
        assert_succeeds(test_graph_open(&test, *state, &spec, &error));
        float *x = test_graph_input(&test, 0, &count);
        for (int32_t i = 0; i < count; i++)
            c.values[0].data[i] = x[i];
        assert_succeeds(test_graph_step(&test, &error));
        check(&c, &test);
        test_graph_close(&test);
        for (int i = 0; i < VALUES; i++)
            free(c.values[i].data);
    }
}
