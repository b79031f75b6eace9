#include "base/io.h"
#include "engine/runtime/snapshots/snapshot.h"
#include "fixtures.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static char directory[] = "snapshot-XXXXXX", path[64];

/* The linker sends the engine's writes through here. The disk fills at one of its calls. */
static size_t unsynced_bytes, most_unsynced_bytes;
static long disk_calls, failing_disk_call = -1;

static bool disk_is_full(void)
{
    errno = ENOSPC;
    return disk_calls++ == failing_disk_call;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
ssize_t __real_write(int file, const void *data, size_t bytes);
ssize_t __wrap_write(int file, const void *data, size_t bytes);
int __wrap_fdatasync(int file);

ssize_t __wrap_write(int file, const void *data, size_t bytes)
{
    unsynced_bytes += bytes;
    most_unsynced_bytes = GREATER(most_unsynced_bytes, unsynced_bytes);
    return disk_is_full() ? -1 : __real_write(file, data, bytes);
}

int __wrap_fdatasync(int file)
{
    (void)file;
    unsynced_bytes = 0;
    return disk_is_full() ? -1 : 0;
}
// NOLINTEND(bugprone-reserved-identifier)

static struct graph *decode_training_graph(const uint8_t *source, size_t bytes, struct error *error)
{
    assert_true(bytes == 0 || (bytes == 5 && memcmp(source, "again", 5) == 0));
    return graph_create(&TRAINING_SPEC.graph, error);
}

static void train_and_save(struct test_graph *test, struct backend *backend)
{
    struct error error;
    assert_succeeds(test_graph_open(test, backend, &TRAINING_SPEC, &error));
    assert_succeeds(workspace_add_graph(test->workspace, 7, decode_training_graph(NULL, 0, &error),
                                        (const uint8_t *)"again", 5, &error));
    for (int step = 0; step < 3; step++)
        assert_succeeds(test_graph_step(test, &error));
    test->workspace->applied = (struct position){UINT64_C(1) << 40, 3};
    /* One more than are kept. */
    for (int32_t i = 0; i <= MAX_MICROBATCH_COUNTS; i++)
        workspace_note_microbatches(test->workspace,
                                    (struct step_request){UINT32_MAX, &SHAPE(i), .shape_count = 1},
                                    MAX_MICROBATCHES);
    assert_succeeds(snapshot_write(test->workspace, path, &error));
}

static struct workspace *restore(struct test_graph *beside, struct error *error)
{
    struct workspace *workspace =
        workspace_create(beside->workspace->backend, &beside->budget.budget, error);
    if (snapshot_read(workspace, path, decode_training_graph, error))
        return workspace;
    workspace_destroy(workspace);
    return NULL;
}

TEST(a_restored_run_equals_an_uninterrupted_one)
{
    struct test_graph test;
    struct error error;
    train_and_save(&test, *state);
    struct workspace *restored = restore(&test, &error);
    assert_succeeds(restored);
    assert_memory_equal(&restored->applied, &test.workspace->applied, sizeof restored->applied);
    for (int32_t i = 0; i <= MAX_MICROBATCH_COUNTS; i++)
        assert_int_equal(
            workspace_microbatches_used(
                restored, (struct step_request){UINT32_MAX, &SHAPE(i), .shape_count = 1}),
            i > 0 ? MAX_MICROBATCHES : 0);

    struct plan *plan =
        workspace_take_plan(restored, 7, (struct shape[]){SHAPE(4, 6, 3), SHAPE(4, 5)}, 2, &error);
    assert_succeeds(plan);
    for (int step = 0; step < 3; step++)
        assert_succeeds(test_graph_step(&test, &error) &&
                        workspace_submit(restored, plan, &test.buffers, &error));
    assert_true(same_contents(restored, contents_of(test.workspace)));
    workspace_destroy(restored);
    test_graph_close(&test);
}

TEST(damage_anywhere_is_noticed)
{
    struct test_graph test;
    struct error error;
    train_and_save(&test, *state);
    int file = open(path, O_RDWR);
    assert_succeeds(file >= 0);
    off_t size = lseek(file, 0, SEEK_END);
    for (off_t at = 0; at < size; at += at < 64 ? 1 : 37) {
        uint8_t original = 0;
        assert_int_equal(pread(file, &original, 1, at), 1);
        assert_int_equal(pwrite(file, &(uint8_t){original ^ 0x10}, 1, at), 1);
        assert_fails(restore(&test, &error), ERROR_DATA_LOSS, "damaged");
        assert_int_equal(pwrite(file, &original, 1, at), 1);
    }
    for (off_t kept = size - 1; kept > 0; kept /= 3) {
        assert_int_equal(ftruncate(file, kept), 0);
        assert_fails(restore(&test, &error), ERROR_DATA_LOSS, "damaged");
    }
    close(file);
    unlink(path);
    assert_fails(restore(&test, &error), ERROR_NOT_FOUND, "Cannot open");
    test_graph_close(&test);
    assert_int_equal(account_host_bytes(&test.ledger.total), 0);
}

TEST(a_failed_write_keeps_the_snapshot_before_it)
{
    struct test_graph test;
    struct error error;
    struct rlimit usual;
    train_and_save(&test, *state);
    struct contents saved = contents_of(test.workspace);
    assert_succeeds(test_graph_step(&test, &error));
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2000, usual.rlim_max});
    bool written = snapshot_write(test.workspace, path, &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(written, ERROR_INTERNAL, "Cannot write the snapshot");
    struct workspace *restored = restore(&test, &error);
    assert_succeeds(restored);
    assert_true(same_contents(restored, saved));
    workspace_destroy(restored);
    test_graph_close(&test);
}

TEST(a_large_snapshot_is_synchronised_as_it_is_written)
{
    struct test_graph test;
    struct error error;
    train_and_save(&test, *state);
    struct input_spec large = {"large", SHAPE(13 * MIB / ELEMENT_BYTES)};
    assert_succeeds(variables_declare(&test.workspace->variables, &large, 1, &error));
    most_unsynced_bytes = 0;
    assert_succeeds(snapshot_write(test.workspace, path, &error));
    assert_true(most_unsynced_bytes > 3 * MIB && most_unsynced_bytes <= 4 * MIB);
    assert_int_equal(unsynced_bytes, 0);
    test_graph_close(&test);
}

TEST(a_disk_that_fills_at_any_point_loses_nothing)
{
    struct test_graph test;
    struct error error;
    train_and_save(&test, *state);
    struct contents saved = contents_of(test.workspace);
    struct input_spec large = {"large", SHAPE(5 * MIB / ELEMENT_BYTES)};
    assert_succeeds(variables_declare(&test.workspace->variables, &large, 1, &error));
    long failures = 0;
    for (;; failures++) {
        failing_disk_call = disk_calls + failures;
        bool written = snapshot_write(test.workspace, path, &error);
        if (written)
            break;
        assert_fails(written, ERROR_EXHAUSTED, "The disk is full");
        struct workspace *restored = restore(&test, &error);
        assert_succeeds(restored);
        assert_true(same_contents(restored, saved));
        workspace_destroy(restored);
    }
    assert_true(failures > 20 && disk_calls <= failing_disk_call);
    failing_disk_call = -1;
    test_graph_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restored_run_equals_an_uninterrupted_one),
        cmocka_unit_test(damage_anywhere_is_noticed),
        cmocka_unit_test(a_failed_write_keeps_the_snapshot_before_it),
        cmocka_unit_test(a_large_snapshot_is_synchronised_as_it_is_written),
        cmocka_unit_test(a_disk_that_fills_at_any_point_loses_nothing),
    };
    if (!mkdtemp(directory))
        return 1;
    text_append(path, sizeof path, "%s/model.safetensors", directory);
    int failures = cmocka_run_group_tests(tests, open_cpu, close_backend);
    unlink(path);
    /* This also fails if a partial file was left behind. */
    return failures + (rmdir(directory) != 0);
}
