/* The compiler may run out of memory at any point of a loop, and must then only say so. The linker
 * sends the engine's allocations from pools through this file. */
#include "engine/compiler/row_independence.h"
#include "fixtures.h"
#include "random_graphs.h"

static long allocations, failing_allocation = -1;

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_pool_array(struct pool *pool, size_t count, size_t item_bytes);
void *__wrap_pool_array(struct pool *pool, size_t count, size_t item_bytes);
void *__wrap_pool_array(struct pool *pool, size_t count, size_t item_bytes)
{
    return __real_pool_array(pool, allocations++ == failing_allocation ? SIZE_MAX : count,
                             item_bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

/* Returns whether it met the failure. */
static bool compile_with_failure(const struct graph_spec *spec, const struct variables *variables,
                                 uint32_t splits, long failure)
{
    struct error error = {0};
    struct shape shapes[MAX_GRAPH_INPUTS];
    for (size_t i = 0; i < spec->input_count; i++)
        shapes[i] = spec->inputs[i].shape;
    failing_allocation = allocations + failure;
    struct graph *graph = graph_create(spec, &error);
    struct program *program =
        graph ? program_compile_with(graph, shapes, variables,
                                     (struct compile_options){.splits = splits}, &error)
              : NULL;
    bool has_failed = allocations > failing_allocation;
    if (has_failed ? program || error.code != ERROR_EXHAUSTED : !program)
        FAIL_TEST("allocation %ld: %d, %s", failure, error.code, error.statement);
    if (program)
        (void)rows_are_independent(graph, shapes, variables);
    has_failed = allocations > failing_allocation;
    failing_allocation = -1;
    program_destroy(program);
    graph_destroy(graph);
    return has_failed;
}

TEST(any_allocation_may_fail)
{
    struct test_graph test;
    struct error error;
    assert_succeeds(test_graph_open(&test, *state, &TRAINING_SPEC, &error));
    const char *wanted = getenv("RECURD_GRAPHS");
    for (uint32_t seed = 0; seed < (wanted ? strtoul(wanted, NULL, 10) : 6); seed++) {
        struct pool pool = {.limit_bytes = SIZE_MAX / 2};
        uint32_t splits = seed % 3;
        struct graph_spec spec =
            random_graph(&pool, (struct graph_choices){seed, .twice = splits < 2 && seed % 2,
                                                       .for_splits = splits == 2});
        long failure = 0;
        while (compile_with_failure(&spec, &test.workspace->variables, splits, failure))
            failure++;
        assert_true(failure > 100);
        pool_clear(&pool);
    }
    test_graph_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, open_cpu, close_backend);
}
