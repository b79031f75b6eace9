#include "test/fixture.h"

TEST(nothing_works_before_init)
{
    int count;
    assert_refused(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED, "cuInit");
}

int main(void)
{
    const struct CMUnitTest first[] = {cmocka_unit_test(nothing_works_before_init)};
    clear_variables();
    int failures = cmocka_run_group_tests(first, NULL, NULL);
    failures += run_driver_tests();
    failures += run_ordering_tests();
    failures += run_fault_tests();
    failures += run_setup_tests();
    failures += run_virtual_tests();
    failures += run_cublas_tests();
    failures += run_rnn_number_tests();
    failures += run_rnn_rule_tests();
    failures += run_graph_tests();
    return failures != 0;
}
