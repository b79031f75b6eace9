/* A CUDA back end on the fake CUDA, whose table of functions a test may change. */
#ifndef RECURD_TESTS_CUDA_FIXTURE_H
#define RECURD_TESTS_CUDA_FIXTURE_H

#include "engine/backend/cuda/backend.h"
#include "engine/backend/cuda/device.h"
#include "engine/backend/selftest/selftest.h"
#include "fake_cuda.h"
#include "fixtures.h"

static struct ledger ledger = {.host_limit = UINT64_MAX};
static struct local_budget budget;
static struct nvidia honest;

static inline int open_cuda(void **state)
{
    struct error error;
    fake_cuda_reset();
    budget = local_budget(&ledger);
    struct cuda *cuda = *state = cuda_open((struct gpu_options){.budget = &budget.budget}, &error);
    assert_succeeds(cuda);
    honest = cuda->api;
    return 0;
}

static inline int close_cuda(void **state)
{
    struct cuda *cuda = *state;
    cuda->api = honest;
    fake_cuda_reset();
    close_backend(state);
    assert_int_equal(fake_cuda_live_objects(), 0);
    assert_int_equal(account_host_bytes(&ledger.total), 0);
    return 0;
}

/* Whether the self-check's comparison with the CPU objects to the feature. */
static inline bool is_switched_off(struct cuda *cuda, enum feature feature)
{
    struct error error;
    selftest(&cuda->backend, &error);
    return cuda->backend.switched_off[feature].code != ERROR_NONE;
}

#define ON_CUDA(test) cmocka_unit_test_setup_teardown(test, open_cuda, close_cuda)

#endif
