/* Second derivatives of the small cases. With L the weighted sum of a case's results, the back end
 * differentiates v . grad L once more, for the inputs and for the weights. Along a random direction
 * u that gives u H v, which four values of the reference's L give too. */
#include "cases.h"
#include "check.h"
#include "engine/backend/kernels/random.h"
#include "reference.h"

#include <stdio.h>

#define LARGEST_CASE 1200
#define STEP 3e-5
#define TOLERANCE 1e-4
/* What rounding leaves in the quotient, as a share of the magnitudes that L adds up. */
#define ROUNDING (4e-16 / (STEP * STEP))
#define MAX_INPUTS (2 * MAX_CASE_INPUTS + MAX_RESULTS)
#define DESIGN_NODES (5 + 3 * (MAX_CASE_INPUTS + MAX_RESULTS))

/* These cannot be differentiated twice. */
static const char exempt[] = " ctc_loss ";

struct design {
    const struct op_case *op;
    /* The case's own, then a weight for each result in L, then v for each source. */
    struct input_spec inputs[MAX_INPUTS];
    struct tensor values[MAX_INPUTS];
    int weight_of[MAX_RESULTS], direction_of[MAX_INPUTS]; /* an input, or 0 */
    int moving[MAX_INPUTS], moving_count;                 /* the sources, and then the weights */
    struct node_spec nodes[DESIGN_NODES];
    const char *links[DESIGN_NODES][1 + MAX_INPUTS], *outputs[MAX_INPUTS];
    char names[DESIGN_NODES + 3 * MAX_INPUTS][24];
    int name_count;
    struct test_graph_spec spec;
};

static const char *name_of(struct design *d, const char *stem, int number)
{
    snprintf(d->names[d->name_count], sizeof *d->names, "%s%d", stem, number);
    return d->names[d->name_count++];
}

static int add_input(struct design *d, struct shape shape)
{
    int index = (int)d->spec.graph.input_count++;
    d->inputs[index] = (struct input_spec){name_of(d, "in", index), shape};
    d->values[index] = tensor_zeros(shape);
    return index;
}

static const char *add_node(struct design *d, const char *name, const char *operation, size_t count,
                            const char *const *inputs)
{
    size_t index = d->spec.graph.node_count++;
    memcpy((void *)d->links[index], (const void *)inputs, count * sizeof *inputs);
    name = name ? name : name_of(d, "node", (int)index);
    d->nodes[index] = (struct node_spec){name, operation, count, d->links[index], NONE};
    return name;
}

static const char *add_term(struct design *d, const char *total, const char *x, int weight)
{
    const char *product = add_node(d, NULL, "multiply", NAMES(x, d->inputs[weight].name));
    const char *term = add_node(d, NULL, "sum", NAMES(product));
    return total ? add_node(d, NULL, "add", NAMES(total, term)) : term;
}

static void add_gradient_node(struct design *d, const char *name, const char *loss, int sources)
{
    const char *links[1 + MAX_INPUTS] = {loss};
    for (int i = 0; i < sources; i++)
        links[1 + i] = d->inputs[d->moving[i]].name;
    add_node(d, name, "gradient", 1 + (size_t)sources, links);
}

/* False if there is nothing to differentiate. */
static bool design(struct design *d, const struct op_case *op)
{
    *d = (struct design){.op = op};
    d->spec.graph = (struct graph_spec){0, d->inputs, 0, d->nodes, 0, d->outputs};
    const char *links[MAX_CASE_INPUTS], *loss = NULL, *along = NULL;
    for (int i = 0; i < op->input_count; i++) {
        links[i] = d->inputs[add_input(d, op->shapes[i])].name;
        if (op->shapes[i].dtype == DTYPE_FLOAT32 && !(op->fixed_inputs >> i & 1))
            d->moving[d->moving_count++] = i;
    }
    add_node(d, "op", op->operation, (size_t)op->input_count, links);
    d->nodes[0].attributes = op->attributes;
    while (d->nodes[0].attribute_count < COUNT_OF(op->attributes) &&
           op->attributes[d->nodes[0].attribute_count].name)
        d->nodes[0].attribute_count++;
    struct tensor results[MAX_RESULTS];
    int sources = d->moving_count, result_count = reference_run(d->nodes, d->values, results);
    for (int i = 0; i < result_count; i++) {
        if (results[i].shape.dtype == DTYPE_FLOAT32 && !(op->unused >> i & 1)) {
            d->moving[d->moving_count++] = d->weight_of[i] = add_input(d, results[i].shape);
            loss = add_term(d, loss, name_of(d, "op:", i), d->weight_of[i]);
        }
        free(results[i].data);
    }
    if (!loss || sources == 0)
        return false;
    add_gradient_node(d, "g", loss, sources);
    for (int i = 0; i < sources; i++) {
        int direction = d->direction_of[d->moving[i]] = add_input(d, op->shapes[d->moving[i]]);
        along = add_term(d, along, name_of(d, "g:", i), direction);
    }
    add_gradient_node(d, "h", along, d->moving_count);
    for (int i = 0; i < d->moving_count; i++)
        d->outputs[d->spec.graph.output_count++] = name_of(d, "h:", i);
    return true;
}

static double random_sign(int input, int32_t element)
{
    return random_uniform(2, (uint32_t)input, 0, (uint32_t)element) < 0.5f ? -1 : 1;
}

/* L at the inputs plus `u` steps along u and `v` steps along v. */
static double loss_at(const struct design *d, int u, int v, double *magnitude)
{
    struct tensor moved[MAX_INPUTS], results[MAX_RESULTS];
    memcpy(moved, d->values, sizeof moved);
    for (int k = 0; k < d->moving_count; k++) {
        int input = d->moving[k], direction = d->direction_of[input];
        moved[input] = tensor_zeros(d->values[input].shape);
        for (int32_t i = 0; i < shape_elements(moved[input].shape); i++)
            moved[input].data[i] = d->values[input].data[i] + STEP * u * random_sign(input, i) +
                                   (direction ? STEP * v * d->values[direction].data[i] : 0);
    }
    double loss = 0;
    for (int r = reference_run(d->nodes, moved, results) - 1; r >= 0; r--) {
        for (int32_t i = 0; d->weight_of[r] && i < shape_elements(results[r].shape); i++) {
            loss += results[r].data[i] * moved[d->weight_of[r]].data[i];
            *magnitude += fabs(results[r].data[i] * moved[d->weight_of[r]].data[i]) / 4;
        }
        free(results[r].data);
    }
    for (int k = 0; k < d->moving_count; k++)
        free(moved[d->moving[k]].data);
    return loss;
}

static void check(struct design *d, struct backend *backend)
{
    struct error error;
    struct test_graph test;
    assert_succeeds(test_graph_open(&test, backend, &d->spec, &error));
    for (uint32_t input = 0; input < d->spec.graph.input_count; input++)
        draw_case_input(d->op, &test, input, d->values[input].data);
    assert_succeeds(test_graph_step(&test, &error));
    assert_int_equal(*test.buffers.halted, 0);
    double got = 0, squares = 0, magnitude = 0, wanted = 0;
    for (int k = 0; k < d->moving_count; k++) {
        int32_t count;
        const float *h = test_graph_output(&test, (uint32_t)k, &count);
        for (int32_t i = 0; i < count; i++) {
            got += h[i] * random_sign(d->moving[k], i);
            squares += (double)h[i] * h[i];
        }
    }
    for (int u = -1; u <= 1; u += 2)
        for (int v = -1; v <= 1; v += 2)
            wanted += u * v * loss_at(d, u, v, &magnitude) / (4 * STEP * STEP);
    if (!(fabs(got - wanted) <= TOLERANCE * sqrt(squares) + ROUNDING * magnitude))
        FAIL_TEST("%s of %s: a second derivative is %.9g, not %.9g", d->op->operation,
                  shape_text(d->op->shapes[0]).text, got, wanted);
    test_graph_close(&test);
}

void check_second_derivatives(struct backend *backend, const struct op_case *op)
{
    char word[64];
    snprintf(word, sizeof word, " %s ", op->operation);
    int32_t elements = 0;
    for (int i = 0; i < op->input_count; i++)
        elements += shape_elements(op->shapes[i]);
    if (op->is_flat || op->has_one_derivative || elements > LARGEST_CASE || strstr(exempt, word))
        return;
    struct design d;
    if (design(&d, op))
        check(&d, backend);
    for (size_t i = 0; i < d.spec.graph.input_count; i++)
        free(d.values[i].data);
}
