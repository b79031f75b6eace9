/* Holds a back end to the plain reference: each case's results, and its gradients against finite
 * differences. arguments.h has its command line. */
#include "arguments.h"
#include "cases.h"
#include "check.h"
#include "engine/backend/cpu/backend.h"
#include "engine/backend/kernels/random.h"
#include "engine/backend/selftest/selftest.h"
#include "engine/graph/ops/registry.h"
#include "reference.h"

#include <stdio.h>

/* As a share of the largest magnitude in the tensor. */
#define TOLERANCE 3e-5
#define SAMPLES 12
#define SAMPLES_OF_LARGE_CASES 2
#define LARGE_CASE_ELEMENTS 10000
#define STEP 1e-5

static const char *const input_names[] = {"a", "b", "c", "d", "e", "f"};
static const char *const result_names[] = {"op", "op:1", "op:2"};
static const char *const gradient_names[] = {"g", "g:1", "g:2", "g:3", "g:4", "g:5"};

static struct op_case cases[MAX_CASES];
static size_t case_count;

/* A case as a graph. The loss is the sum of its results, each element with a weight of its own;
 * the weights are further inputs. The outputs are the results and then the gradients. */
struct experiment {
    const struct op_case *op;
    struct node_spec node;
    struct tensor inputs[MAX_CASE_INPUTS + MAX_RESULTS], results[MAX_RESULTS];
    int result_count, source_count, sources[MAX_CASE_INPUTS];
    struct input_spec input_specs[MAX_CASE_INPUTS + MAX_RESULTS];
    struct node_spec nodes[3 + 3 * MAX_RESULTS];
    const char *links[MAX_RESULTS][5], *gradient_inputs[1 + MAX_CASE_INPUTS];
    const char *outputs[MAX_RESULTS + MAX_CASE_INPUTS];
    struct test_graph_spec spec;
};

static bool is_used(const struct experiment *e, int result)
{
    return !(e->op->unused >> result & 1);
}

static bool is_in_loss(const struct experiment *e, int result)
{
    return is_used(e, result) && e->results[result].shape.dtype == DTYPE_FLOAT32;
}

static void add_loss(struct experiment *e)
{
    static const char *const names[][4] = {
        {"w0", "p0", "s0", "l0"}, {"w1", "p1", "s1", "l1"}, {"w2", "p2", "s2", "l2"}};
    static const struct attribute zero = NUMBER_ATTRIBUTE("value", 0);
    struct graph_spec *graph = &e->spec.graph;
    const char *loss = "zero";
    e->nodes[graph->node_count++] = (struct node_spec){loss, "constant", NONE, 1, &zero};
    for (int i = 0; i < e->result_count; i++) {
        if (is_used(e, i))
            e->outputs[graph->output_count++] = result_names[i];
        if (!is_in_loss(e, i))
            continue;
        const char *const *name = names[i];
        const char **link = e->links[i];
        e->inputs[graph->input_count] = tensor_zeros(e->results[i].shape);
        e->input_specs[graph->input_count++] = (struct input_spec){name[0], e->results[i].shape};
        memcpy((void *)link,
               (void *)(const char *[]){result_names[i], name[0], name[1], name[2], loss},
               sizeof e->links[i]);
        e->nodes[graph->node_count++] = (struct node_spec){name[1], "multiply", 2, link, NONE};
        e->nodes[graph->node_count++] = (struct node_spec){name[2], "sum", 1, link + 2, NONE};
        e->nodes[graph->node_count++] = (struct node_spec){name[3], "add", 2, link + 3, NONE};
        loss = name[3];
    }
    e->gradient_inputs[0] = loss;
}

static void free_tensors(struct tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(tensors[i].data);
}

static void design(struct experiment *e, const struct op_case *op, bool with_gradients)
{
    size_t attributes = 0;
    while (attributes < COUNT_OF(op->attributes) && op->attributes[attributes].name)
        attributes++;
    *e = (struct experiment){.op = op};
    e->nodes[0] = e->node = (struct node_spec){"op",        op->operation, (size_t)op->input_count,
                                               input_names, attributes,    op->attributes};
    e->spec.graph =
        (struct graph_spec){e->node.input_count, e->input_specs, 1, e->nodes, 0, e->outputs};
    for (int i = 0; i < op->input_count; i++) {
        e->inputs[i] = tensor_zeros(op->shapes[i]);
        e->input_specs[i] = (struct input_spec){input_names[i], op->shapes[i]};
    }
    e->result_count = reference_run(&e->node, e->inputs, e->results);
    add_loss(e);
    for (int i = 0; with_gradients && i < op->input_count; i++) {
        if (op->shapes[i].dtype != DTYPE_FLOAT32 || op->fixed_inputs >> i & 1)
            continue;
        e->outputs[e->spec.graph.output_count++] = gradient_names[e->source_count];
        e->sources[e->source_count++] = i;
        e->gradient_inputs[e->source_count] = input_names[i];
    }
    if (e->source_count > 0)
        e->nodes[e->spec.graph.node_count++] = (struct node_spec){
            "g", "gradient", 1 + (size_t)e->source_count, e->gradient_inputs, NONE};
}

static double element(const float *data, enum dtype dtype, int32_t i)
{
    return dtype == DTYPE_INT32 ? (double)((const int32_t *)data)[i] : data[i];
}

static void run(struct experiment *e, struct test_graph *test, struct backend *backend)
{
    struct error error;
    assert_succeeds(test_graph_open(test, backend, &e->spec, &error));
    for (uint32_t input = 0; input < e->spec.graph.input_count; input++)
        draw_case_input(e->op, test, input, e->inputs[input].data);
    assert_succeeds(test_graph_step(test, &error));
    assert_int_equal(*test->buffers.halted, 0);
}

static void finish(struct experiment *e, struct test_graph *test)
{
    test_graph_close(test);
    assert_int_equal(account_host_bytes(&test->ledger.total), 0);
    assert_int_equal(account_device_bytes(&test->ledger.total), 0);
    free_tensors(e->inputs, e->spec.graph.input_count);
    free_tensors(e->results, (size_t)e->result_count);
}

/* Leaves the reference's results in the experiment. */
static double reference_loss(struct experiment *e)
{
    free_tensors(e->results, (size_t)e->result_count);
    reference_run(&e->node, e->inputs, e->results);
    const struct tensor *weights = e->inputs + e->node.input_count;
    double loss = 0;
    for (int result = 0; result < e->result_count; result++) {
        if (!is_in_loss(e, result))
            continue;
        for (int32_t i = 0; i < shape_elements(weights->shape); i++)
            loss += e->results[result].data[i] * weights->data[i];
        weights++;
    }
    return loss;
}

static void compare(const struct experiment *e, const char *what, int32_t at, double got,
                    double wanted, double scale)
{
    if (!(fabs(got - wanted) <= TOLERANCE * scale))
        FAIL_TEST("%s of %s: %s[%d] is %.9g, not %.9g", e->op->operation,
                  shape_text(e->op->shapes[0]).text, what, at, got, wanted);
}

/* Returns the number of outputs that it covered. */
static uint32_t check_results(struct experiment *e, const struct test_graph *test)
{
    uint32_t output = 0;
    reference_loss(e);
    for (int result = 0; result < e->result_count; result++) {
        if (!is_used(e, result))
            continue;
        struct tensor wanted = e->results[result];
        assert_string_equal(shape_text(test->plan->program->outputs[output]->shape).text,
                            shape_text(wanted.shape).text);
        int32_t count;
        const float *got = test_graph_output(test, output++, &count);
        double scale = 0;
        for (int32_t i = 0; i < count && wanted.shape.dtype == DTYPE_FLOAT32; i++)
            scale = fmax(scale, fabs(wanted.data[i]));
        for (int32_t i = 0; i < count; i++)
            compare(e, result_names[result], i, element(got, wanted.shape.dtype, i), wanted.data[i],
                    scale);
    }
    return output;
}

/* The derivative of the reference's loss as the elements from `first` up to `end` of an input move
 * together, each by its share. */
static double difference_quotient(struct experiment *e, int input, int32_t first, int32_t end,
                                  double (*share)(int32_t))
{
    double *x = e->inputs[input].data, losses[2];
    for (int side = 0; side < 2; side++) {
        for (int32_t i = first; i < end; i++)
            x[i] += (side ? -STEP : STEP) * share(i);
        losses[side] = reference_loss(e);
        for (int32_t i = first; i < end; i++)
            x[i] = (float)(x[i] - (side ? -STEP : STEP) * share(i));
    }
    return e->op->is_flat ? 0 : (losses[0] - losses[1]) / (2 * STEP);
}

static double whole_share(int32_t element)
{
    (void)element;
    return 1;
}

static double random_share(int32_t element)
{
    return random_uniform(2, 0, 0, (uint32_t)element) < 0.5f ? -1 : 1;
}

/* Some elements one by one, and then all at once along a random direction. */
static void check_gradient(struct experiment *e, int input, const float *got, int32_t count)
{
    /* The floor is the rounding of the difference quotient itself. */
    double scale = 1e-4, squares = 0, along = 0;
    for (int32_t i = 0; i < count; i++) {
        assert_true(isfinite(got[i]));
        scale = fmax(scale, fabs((double)got[i]));
        squares += (double)got[i] * got[i];
        along += got[i] * random_share(i);
    }
    bool is_large = shape_elements(e->inputs[0].shape) > LARGE_CASE_ELEMENTS;
    int32_t samples = LESSER(is_large ? SAMPLES_OF_LARGE_CASES : SAMPLES, count);
    for (int32_t sample = 0; sample < samples; sample++) {
        int32_t at = (int32_t)((int64_t)(count - 1) * sample / GREATER(samples - 1, 1));
        compare(e, input_names[input], at, got[at],
                difference_quotient(e, input, at, at + 1, whole_share), scale);
    }
    compare(e, "a random direction of input", input, along,
            difference_quotient(e, input, 0, count, random_share), fmax(scale, sqrt(squares)));
}

static void check_cases(struct backend *backend, bool with_gradients)
{
    for (size_t i = 0; i < case_count; i++) {
        struct experiment e;
        struct test_graph test;
        design(&e, &cases[i], with_gradients);
        run(&e, &test, backend);
        uint32_t output = check_results(&e, &test);
        for (int source = 0; source < e.source_count; source++) {
            int32_t count;
            const float *got = test_graph_output(&test, output++, &count);
            check_gradient(&e, e.sources[source], got, count);
        }
        finish(&e, &test);
    }
}

TEST(results_match_the_reference)
{
    check_cases(*state, false);
}

TEST(gradients_match_finite_differences)
{
    check_cases(*state, true);
}

TEST(second_derivatives_match_finite_differences)
{
    for (size_t i = 0; i < case_count; i++)
        check_second_derivatives(*state, &cases[i]);
}

static struct backend *(*open_twin)(void);

/* On the CPU the twin has another number of threads. */
TEST(a_second_run_gives_the_same_bits)
{
    struct backend *twin = open_twin ? open_twin() : *state;
    for (size_t i = 0; i < case_count; i++) {
        struct experiment e[2];
        struct test_graph tests[2];
        for (int k = 0; k < 2; k++) {
            design(&e[k], &cases[i], true);
            run(&e[k], &tests[k], k ? twin : *state);
        }
        assert_memory_equal(tests[0].buffers.outputs, tests[1].buffers.outputs,
                            program_output_bytes(tests[0].plan->program, EXTENT_WHOLE));
        for (int k = 0; k < 2; k++)
            finish(&e[k], &tests[k]);
    }
    if (open_twin)
        twin->close(twin);
}

TEST(the_self_check_passes)
{
    struct backend *backend = *state;
    struct error error;
    assert_succeeds(selftest(backend, &error));
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
        assert_string_equal(backend->switched_off[feature].statement, "");
}

TEST(every_operation_has_a_case)
{
    const char *elsewhere =
        " gradient scan variable adam rmsprop sgd update assign increment clip_by_norm ";
    for (size_t index = 0; operation_at(index); index++) {
        char word[64];
        snprintf(word, sizeof word, " %s ", operation_at(index)->name);
        bool found = strstr(elsewhere, word) != NULL;
        for (size_t i = 0; i < case_count; i++)
            found |= strcmp(cases[i].operation, operation_at(index)->name) == 0;
        if (!found)
            FAIL_TEST("%s has no case", word);
    }
}

/* A known answer from the test vectors that Philox's authors publish with Random123. */
TEST(the_reference_generator_is_philox)
{
    uint32_t counter[] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
    const uint32_t expected[] = {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1};
    reference_philox(counter, 0xa4093822, 0x299f31d0);
    assert_memory_equal(counter, expected, sizeof expected);
}

static int test_backend(struct backend *backend, const struct error *error)
{
    if (!backend) {
        fprintf(stderr, "%s. %s\n", error->statement, error->hint);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_has_a_case),
        cmocka_unit_test(the_reference_generator_is_philox),
        /* This switches on the speed-ups that are wanted, for the tests after it. */
        cmocka_unit_test_prestate(the_self_check_passes, backend),
        cmocka_unit_test_prestate(results_match_the_reference, backend),
        cmocka_unit_test_prestate(gradients_match_finite_differences, backend),
        cmocka_unit_test_prestate(second_derivatives_match_finite_differences, backend),
        cmocka_unit_test_prestate(a_second_run_gives_the_same_bits, backend),
        cmocka_unit_test_prestate(random_compositions_match_the_reference, backend),
        cmocka_unit_test_prestate(lengths_give_shapes, backend),
        cmocka_unit_test_prestate(ties_and_corners_have_their_gradients, backend),
        cmocka_unit_test_prestate(special_numbers_come_through, backend),
        cmocka_unit_test_prestate(sent_ids_are_checked_where_they_lie, backend),
        cmocka_unit_test_prestate(computed_ids_out_of_range_halt_the_step, backend),
        cmocka_unit_test_prestate(integers_are_exact_or_halt_the_step, backend),
        cmocka_unit_test_prestate(huge_tensors_are_clipped_by_their_norm, backend),
        cmocka_unit_test_prestate(many_parts_are_joined_in_order, backend),
        cmocka_unit_test_prestate(a_microbatch_draws_the_numbers_of_the_whole, backend),
        cmocka_unit_test_prestate(optimizers_follow_their_formulas, backend),
        cmocka_unit_test_prestate(a_written_optimizer_trains_and_halts, backend),
        cmocka_unit_test_prestate(totals_keep_what_rounding_would_lose, backend),
        cmocka_unit_test_prestate(updates_see_the_variables_as_the_step_found_them, backend),
        cmocka_unit_test_prestate(a_non_finite_step_changes_nothing_until_cleared, backend),
        cmocka_unit_test_prestate(dropout_repeats_and_has_the_right_rate, backend),
        cmocka_unit_test_prestate(adam_halts_before_its_variance_overflows, backend),
        cmocka_unit_test_prestate(awkward_graphs_give_the_right_numbers, backend),
        cmocka_unit_test_prestate(a_held_step_equals_a_whole_one, backend),
    };
    printf("%zu cases on %s: %s\n", case_count, backend->name, backend->description);
    int failures = cmocka_run_group_tests_name(backend->name, tests, NULL, NULL);
    backend->close(backend);
    return failures;
}

/* Every kernel that OpenCL uses is run, however few the cases: by the self-check, if not before. */
static int test_sample(struct backend *backend, struct gpu_test gpu, struct error *error)
{
    if (!backend)
        return test_backend(backend, error);
    size_t all = case_count;
    case_count = 0;
    for (size_t i = 0, small = 0; i < all; i++) {
        long elements = 0;
        for (int input = 0; input < cases[i].input_count; input++)
            elements += shape_elements(cases[i].shapes[input]);
        if (elements <= gpu.largest && small++ % gpu.every == 0)
            cases[case_count++] = cases[i];
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(gradients_match_finite_differences, backend),
        cmocka_unit_test_prestate(computed_ids_out_of_range_halt_the_step, backend),
        cmocka_unit_test_prestate(a_non_finite_step_changes_nothing_until_cleared, backend),
        cmocka_unit_test_prestate(the_self_check_passes, backend),
    };
    printf("%zu of %zu cases on %s: %s\n", case_count, all, backend->name, backend->description);
    int failures = cmocka_run_group_tests_name(backend->name, tests, NULL, NULL);
    backend->close(backend);
    return failures;
}

static int isas_skipped;

static struct backend *open_one_thread(void)
{
    struct error error;
    return cpu_open((struct cpu_options){1, isas_skipped}, &error);
}

int main(int argc, char **argv)
{
    struct error error;
    case_count = list_cases(cases);
    struct gpu_test gpu = read_gpu_test(argc, argv);
    if (gpu.every)
        return test_sample(open_gpu(gpu, wanted_speedups(), &error), gpu, &error);
    if (gpu.open) {
        int failures = test_backend(open_gpu(gpu, 0, &error), &error);
        return failures + test_backend(open_gpu(gpu, wanted_speedups(), &error), &error);
    }
    if (argc != 2 || strcmp(argv[1], "cpu") != 0) {
        fputs("Usage: test_backends " GPU_USAGE "\n", stderr);
        return 2;
    }
    open_twin = open_one_thread;
    int failures = 0;
    for (; isas_skipped < cpu_isa_count(); isas_skipped++)
        failures += test_backend(cpu_open((struct cpu_options){3, isas_skipped}, &error), &error);
    return failures;
}
