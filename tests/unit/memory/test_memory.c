#include "check.h"
#include "engine/backend/kernels/scalar.h"
#include "memory/arena.h"
#include "memory/pool.h"
#include "memory/slots.h"

#include <unistd.h>

TEST(the_ledger_refuses_with_figures_and_changes_nothing)
{
    struct ledger ledger = {.host_limit = 10 * MIB, .device_limit = 4 * MIB};
    struct account first = {0}, second = {0};
    struct error error;
    assert_succeeds(
        ledger_reserve(&ledger, &first, (struct charge){USE_STREAMS, 7 * MIB, 0}, &error));
    assert_fails(
        ledger_reserve(&ledger, &second, (struct charge){USE_VARIABLES, 3 * MIB + 1, 0}, &error),
        ERROR_EXHAUSTED, "only 3.0 MiB of 10.0 MiB is free");
    assert_int_equal(error.needed_bytes, 3 * MIB + 1);
    assert_int_equal(error.available_bytes, 3 * MIB);
    assert_fails(
        ledger_reserve(&ledger, &second, (struct charge){USE_VARIABLES, 1, UINT64_MAX}, &error),
        ERROR_EXHAUSTED, "of device memory");
    assert_non_null(strstr(error.hint, "--device-memory"));
    assert_succeeds(
        ledger_reserve(&ledger, &second, (struct charge){USE_VARIABLES, 3 * MIB, 4 * MIB}, &error));
    ledger_release_all(&ledger, &first);
    assert_int_equal(account_host_bytes(&ledger.total), 3 * MIB);
    assert_int_equal(account_device_bytes(&ledger.total), 4 * MIB);
}

TEST(a_pool_keeps_to_its_limit)
{
    struct pool pool = {.limit_bytes = 100 * KIB};
    size_t taken = 0;
    for (size_t bytes = 1;; bytes = bytes * 7 % 9001) {
        char *memory = pool_take(&pool, bytes);
        if (!memory)
            break;
        memset(memory, 1, bytes);
        taken += bytes;
    }
    assert_true(pool.refused && pool.held_bytes <= 100 * KIB && taken > 70 * KIB);
    pool_clear(&pool);
    assert_null(pool_array(&pool, SIZE_MAX / 2, 4));
    assert_non_null(pool_take(&pool, 99 * KIB));
    pool_clear(&pool);
}

TEST(living_blocks_never_share_bytes_or_cross_buffers)
{
    enum {
        COUNT = 60
    };
    struct device_memory memory = {.max_buffer_bytes = 16 * KIB};
    struct error error;
    for (uint32_t seed = 0; seed < 200; seed++) {
        struct block blocks[COUNT], *order[COUNT];
        size_t unshared = 0, bytes;
        for (uint32_t i = 0; i < COUNT; i++) {
            blocks[i] =
                (struct block){.bytes = 1 + (size_t)(9000 * random_uniform(seed, 0, 0, i)),
                               .first = i / 2,
                               .last = i / 2 + (uint32_t)(6 * random_uniform(seed, 1, 0, i))};
            order[i] = &blocks[i];
            unshared += blocks[i].bytes;
        }
        assert_succeeds(arena_plan(order, COUNT, &memory, &bytes, &error));
        assert_true(bytes < unshared / 2);
        for (struct block *a = blocks; a < blocks + COUNT; a++) {
            assert_true(a->address % MEMORY_ALIGNMENT == 0 && a->address + a->bytes <= bytes);
            assert_true(a->address % (16 * KIB) + a->bytes <= 16 * KIB);
            for (struct block *b = blocks; b < a; b++)
                assert_true(b->last < a->first || a->address + a->bytes <= b->address ||
                            b->address + b->bytes <= a->address);
        }
    }
    size_t bytes;
    assert_fails(arena_plan((struct block *[]){&(struct block){.bytes = 17 * KIB}}, 1, &memory,
                            &bytes, &error),
                 ERROR_EXHAUSTED, "largest buffer");
}

TEST(lanes_are_shared_apart_and_cleared)
{
    struct error error;
    struct slots server, worker, other;
    int file = slots_create_file(&error);
    assert_succeeds(slots_map(&server, file, MAX_STREAMS - 1, 3, &error));
    assert_succeeds(slots_map(&worker, file, MAX_STREAMS - 1, 3, &error));
    assert_succeeds(slots_map(&other, file, MAX_STREAMS - 2, MAX_REQUEST_SLOTS, &error));
    memset(server.memory, 9, slots_bytes(3));
    memset(other.memory, 1, slots_bytes(MAX_REQUEST_SLOTS));
    *slots_request(&server, 1) = 5;
    assert_int_equal(*slots_request(&worker, 4), 5);
    assert_int_equal(*slots_reply(&worker, 0), 9);
    slots_discard(file, MAX_STREAMS - 1);
    assert_int_equal(*slots_request(&worker, 4), 0);
    assert_int_equal(*slots_request(&other, 7), 1);
    slots_unmap(&server);
    slots_unmap(&worker);
    slots_unmap(&other);
    close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ledger_refuses_with_figures_and_changes_nothing),
        cmocka_unit_test(a_pool_keeps_to_its_limit),
        cmocka_unit_test(living_blocks_never_share_bytes_or_cross_buffers),
        cmocka_unit_test(lanes_are_shared_apart_and_cleared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
