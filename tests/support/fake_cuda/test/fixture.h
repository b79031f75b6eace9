/* A current context with one stream. Each test must end with no leak and no unclaimed violation. */
#ifndef RECURD_FAKE_CUDA_TEST_FIXTURE_H
#define RECURD_FAKE_CUDA_TEST_FIXTURE_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <cuda.h>

#include "fake_cuda.h"

#define OK(call) assert_int_equal(call, 0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

/* Exactly one violation since the last claim, and its text contains `words`. */
#define assert_violation(words) assert_true(claim_violation(words))
#define assert_refused(call, status, words)                                                        \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_violation(words);                                                                   \
    } while (0)
/* Unlike cmocka's comparison, this one fails on a NaN. */
#define assert_near(actual, expected, tolerance) assert_true(is_near(actual, expected, tolerance))

extern CUcontext context;
extern CUstream stream;

int open_device(void **state);
int close_device(void **state);
bool claim_violation(const char *words);
bool is_near(double actual, double expected, double tolerance);
/* Clears a sticky error and reads the environment again. */
void recover(void);
void clear_variables(void);
void set_variable(const char *name, const char *value);

/* Freed when the test ends. `values` may be NULL. */
CUdeviceptr device_floats(const float *values, size_t count);
float *pinned_floats(size_t count);
void upload(CUdeviceptr to, const float *values, size_t count);
void download(float *values, CUdeviceptr from, size_t count);
float peek(CUdeviceptr buffer, size_t index);
void poke(CUdeviceptr buffer, size_t index, float value);
void *as_pointer(CUdeviceptr address);

/* Runs the fill kernel, writing 1.0f. */
CUresult launch_fill(CUstream on, CUdeviceptr buffer, uint64_t offset, int64_t count,
                     unsigned lanes);

int run_driver_tests(void);
int run_ordering_tests(void);
int run_fault_tests(void);
int run_setup_tests(void);
int run_virtual_tests(void);
int run_cublas_tests(void);
int run_rnn_number_tests(void);
int run_rnn_rule_tests(void);
int run_graph_tests(void);

#endif
