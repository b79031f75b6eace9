/* Reserving addresses and mapping pages into them. */
#include "engine/backend/kernels/abi.h"
#include "test/fixture.h"

#define PAGE ((size_t)2 << 20)
#define RESERVED ((size_t)16 << 30)
#define assert_invalid(call, words) assert_refused(call, CUDA_ERROR_INVALID_VALUE, words)

static const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
static const CUmemAccessDesc read_write = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                           .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
static CUdeviceptr base;

static int reserve(void **state)
{
    open_device(state);
    OK(cuMemAddressReserve(&base, RESERVED, 0, 0, 0));
    return 0;
}

static int unreserve(void **state)
{
    recover();
    OK(cuMemAddressFree(base, RESERVED));
    return close_device(state);
}

static void map(CUdeviceptr at, size_t bytes)
{
    CUmemGenericAllocationHandle pages;
    OK(cuMemCreate(&pages, bytes, &properties, 0));
    OK(cuMemMap(at, bytes, 0, pages, 0));
    OK(cuMemRelease(pages));
}

static size_t used_bytes(void)
{
    size_t available, total;
    OK(cuMemGetInfo(&available, &total));
    return total - available;
}

TEST(only_pages_cost_memory)
{
    size_t granularity;
    CUmemGenericAllocationHandle pages;
    OK(cuMemGetAllocationGranularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    assert_int_equal(granularity, PAGE);
    assert_int_equal(used_bytes(), 0);
    map(base, PAGE);
    assert_int_equal(used_bytes(), PAGE);
    assert_int_equal(cuMemCreate(&pages, RESERVED, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemUnmap(base, PAGE));
    assert_int_equal(used_bytes(), 0);
}

TEST(a_tensor_spans_mappings_which_start_poisoned)
{
    for (int round = 0; round < 2; round++) {
        map(base, PAGE);
        map(base + PAGE, PAGE);
        OK(cuMemSetAccess(base, 2 * PAGE, &read_write, 1));
        assert_true(isnan(peek(base + PAGE, 1)));
        OK(launch_fill(stream, base, PAGE - 8, 4, GROUP_THREADS));
        assert_near(peek(base + PAGE, 1), 1, 0);
        OK(cuMemUnmap(base, 2 * PAGE));
    }
}

TEST(unmapped_and_inaccessible_ranges_are_bad_pointers)
{
    map(base, PAGE);
    assert_invalid(cuMemsetD32Async(base, 0, 1, stream), "cuMemSetAccess");
    OK(cuMemSetAccess(base, PAGE, &read_write, 1));
    assert_invalid(cuMemsetD32Async(base + PAGE - 4, 0, 2, stream), "not mapped");
    OK(launch_fill(stream, base, PAGE - 4, 2, GROUP_THREADS));
    assert_refused(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS, "outside");
    recover();
    OK(cuMemUnmap(base, PAGE));
}

TEST(mappings_are_whole_and_idle_when_unmapped)
{
    map(base, 2 * PAGE);
    OK(cuMemSetAccess(base, 2 * PAGE, &read_write, 1));
    assert_invalid(cuMemUnmap(base + PAGE, PAGE), "whole mappings");
    assert_invalid(cuMemAddressFree(base, RESERVED), "still mapped");
    poke(base, 0, 1);
    assert_refused(cuMemUnmap(base, 2 * PAGE), CUDA_SUCCESS, "still uses");
}

TEST(virtual_memory_can_be_absent)
{
    int supported;
    CUdeviceptr other;
    set_variable("RECURD_FAKE_CUDA_NO_VMM", "1");
    OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                            0));
    assert_false(supported);
    assert_int_equal(cuMemAddressReserve(&other, PAGE, 0, 0, 0), CUDA_ERROR_NOT_SUPPORTED);
    unsetenv("RECURD_FAKE_CUDA_NO_VMM");
}

#define RESERVED_CASE(name) cmocka_unit_test_setup_teardown(name, reserve, unreserve)

int run_virtual_tests(void)
{
    const struct CMUnitTest virtual_memory[] = {
        RESERVED_CASE(only_pages_cost_memory),
        RESERVED_CASE(a_tensor_spans_mappings_which_start_poisoned),
        RESERVED_CASE(unmapped_and_inaccessible_ranges_are_bad_pointers),
        RESERVED_CASE(mappings_are_whole_and_idle_when_unmapped),
        RESERVED_CASE(virtual_memory_can_be_absent),
    };
    return cmocka_run_group_tests(virtual_memory, NULL, NULL);
}
