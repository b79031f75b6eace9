/* Batches that are cut on the card, and steps in groups, on the fake CUDA. */
#include "cuda_fixture.h"
#include "engine/backend/cuda/samples.h"
#include "engine/runtime/step_groups.h"

#define SPEEDUPS (DEFAULT_SPEEDUPS & ~(1u << FEATURE_VIRTUAL_MEMORY))
#define FOR_GROUPS (1u << FEATURE_REPLAY | 1u << FEATURE_DIRECT_COPIES | 1u << FEATURE_STEP_GROUPS)
#define STEPS_ALONE 40

static struct error error;

static bool cut_one_place_late(struct backend *backend, const struct cut *cut, uint32_t steps,
                               struct span inputs, struct error *failure)
{
    struct cut late = *cut;
    late.first++;
    return cuda_cut_batches(backend, &late, steps, inputs, failure);
}

TEST(the_self_check_switches_off_a_cut_that_takes_other_samples)
{
    struct cuda *cuda = *state;
    cuda->backend.speedups_wanted = 1u << FEATURE_DEVICE_DATA;
    cuda->backend.cut_batches = cut_one_place_late;
    assert_true(is_switched_off(cuda, FEATURE_DEVICE_DATA));
}

static CUresult refuse_large_graphs(CUgraphExec *executable, CUgraph graph,
                                    unsigned long long flags)
{
    size_t nodes;
    honest.cuGraphGetNodes(graph, NULL, &nodes);
    return nodes > 100 ? CUDA_ERROR_NOT_SUPPORTED
                       : honest.cuGraphInstantiateWithFlags(executable, graph, flags);
}

TEST(the_self_check_notices_groups_that_are_launched_one_by_one)
{
    struct backend *backend = *state;
    backend->speedups_wanted = backend->speedups = FOR_GROUPS;
    ((struct cuda *)backend)->api.cuGraphInstantiateWithFlags = refuse_large_graphs;
    assert_int_equal(selftest_feature(backend, FEATURE_STEP_GROUPS, &error), CHECK_DONE);
    assert_non_null(strstr(backend->switched_off[FEATURE_STEP_GROUPS].statement, "be captured"));
    assert_false(uses_speedup(backend, FEATURE_STEP_GROUPS));
}

/* The gradient statistics after two groups, between which the caches may be freed. */
static void train(struct backend *backend, bool in_groups, uint64_t room, bool evicts,
                  float stats[STAT_COUNT])
{
    struct test_graph model;
    backend->speedups_wanted = backend->speedups = SPEEDUPS;
    backend->counts = (struct device_counts){0};
    assert_succeeds(test_graph_open(&model, backend, &TRAINING_SPEC, &error));
    contents_of(model.workspace);
    struct step_buffers group = step_buffers_empty(backend, &model.budget.budget);
    model.buffers.wants_gradient_stats = group.wants_gradient_stats = true;
    for (int i = 0; i < STEPS_ALONE + (in_groups ? 0 : 2 * GROUP_STEPS); i++)
        assert_succeeds(test_graph_step(&model, &error));
    assert_true(step_group_fit(&group, model.plan, false, true));
    model.ledger.device_limit = account_device_bytes(&model.ledger.total) + room;
    size_t bytes = model.plan->program->input_block_bytes;
    for (size_t i = 0; i < GROUP_STEPS; i++)
        memcpy(group.inputs + i * bytes, model.buffers.inputs, bytes);
    for (int i = 0; in_groups && i < 2; i++) {
        assert_succeeds(
            step_group_submit(model.workspace, model.plan, &group, GROUP_STEPS, &error));
        if (evicts && i == 0)
            assert_true(workspace_drop_captures(model.workspace) &&
                        step_groups_release(model.workspace));
        assert_succeeds(step_buffers_wait(&group, &error));
    }
    memcpy(stats, (in_groups ? &group : &model.buffers)->gradient_stats,
           STAT_COUNT * sizeof *stats);
    step_buffers_release(&group);
    test_graph_close(&model);
    assert_int_equal(account_device_bytes(&model.ledger.total), 0);
    assert_int_equal(account_host_bytes(&model.ledger.total), 0);
}

TEST(a_group_without_its_memory_gives_the_same_bits)
{
    struct backend *backend = *state;
    const struct {
        uint64_t room;
        bool evicts;
        int grouped_steps;
    } cases[] = {{1024 * MIB, false, 2 * GROUP_STEPS},
                 {1024 * MIB, true, GROUP_STEPS},
                 {0, false, 0},
                 {MIB / 4, false, 0}};
    float expected[STAT_COUNT], found[STAT_COUNT];
    train(backend, false, 0, false, expected);
    assert_true(expected[STAT_SQUARED_NORM] > 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        train(backend, true, cases[i].room, cases[i].evicts, found);
        assert_memory_equal(found, expected, sizeof found);
        assert_int_equal(backend->counts.uses[FEATURE_STEP_GROUPS], cases[i].grouped_steps);
    }
    assert_int_equal(fake_cuda_violations(), 0);
}

TEST(gradient_statistics_that_keep_coming_take_two_calls_of_the_driver)
{
    struct backend *backend = *state;
    struct test_graph model;
    backend->speedups_wanted = backend->speedups = SPEEDUPS;
    assert_succeeds(test_graph_open(&model, backend, &TRAINING_SPEC, &error));
    int calls[2] = {0};
    for (int i = 0; i < 2 * STEPS_ALONE; i++) {
        int before = fake_cuda_kernel_launches() + fake_cuda_graph_launches();
        model.buffers.wants_gradient_stats = i % 2;
        assert_succeeds(test_graph_step(&model, &error));
        calls[i % 2] = fake_cuda_kernel_launches() + fake_cuda_graph_launches() - before;
    }
    assert_int_equal(calls[1] - calls[0], 2);
    test_graph_close(&model);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], CUDA_PROBE_COMMAND) == 0)
        return cuda_probe_main(argc - 2, argv + 2);
    const struct CMUnitTest tests[] = {
        ON_CUDA(the_self_check_switches_off_a_cut_that_takes_other_samples),
        ON_CUDA(the_self_check_notices_groups_that_are_launched_one_by_one),
        ON_CUDA(a_group_without_its_memory_gives_the_same_bits),
        ON_CUDA(gradient_statistics_that_keep_coming_take_two_calls_of_the_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
