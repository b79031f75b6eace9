#include "base/text.h"
#include "check.h"
#include "memory/limits.h"

#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define V2_MOUNT "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_UNLIMITED "9223372036854771712\n"

static char root[PATH_MAX];

static void put(const char *name, const char *text)
{
    char path[PATH_MAX] = "";
    assert_true(text_append(path, sizeof path, "%s/%s", root, name));
    for (char *slash = path + strlen(root) + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    if (!file)
        FAIL_TEST("cannot write %s", path);
    fputs(text, file);
    fclose(file);
}

static int make_tree(__attribute__((unused)) void **state)
{
    text_copy(root, sizeof root, "limits-XXXXXX");
    if (!mkdtemp(root))
        return -1;
    put("proc/meminfo", "MemTotal:       8000 kB\nMemFree:  10 kB\nMemAvailable:   6000 kB\n");
    return setenv("RECURD_SYSTEM_ROOT", root, 1);
}

static int remove_entry(const char *path, __attribute__((unused)) const struct stat *status,
                        __attribute__((unused)) int kind, __attribute__((unused)) struct FTW *walk)
{
    return remove(path);
}

static int remove_tree(__attribute__((unused)) void **state)
{
    unsetenv("RECURD_SYSTEM_ROOT");
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define assert_bound(question, expected_bytes, expected_source)                                    \
    do {                                                                                           \
        struct limits located;                                                                     \
        limits_locate(&located);                                                                   \
        struct bound bound = question(&located);                                                   \
        assert_int_equal(bound.bytes, expected_bytes);                                             \
        assert_string_equal(bound.source, expected_source);                                        \
    } while (0)

TEST(without_cgroups_the_machine_is_the_limit)
{
    assert_bound(limits_machine, 8000 * KIB, "the machine's memory");
    assert_bound(limits_cgroup, LIMITS_NONE, "no cgroup limit");
    assert_bound(limits_room, 6000 * KIB, "the machine's memory");
    put("proc/meminfo", "MemTotalled: 5 kB\nMemAvailable: none\n");
    assert_bound(limits_machine, LIMITS_NONE, "the machine's memory");
    assert_bound(limits_room, LIMITS_NONE, "the machine's memory");
}

TEST(the_least_limit_among_ancestors_holds)
{
    put("proc/self/cgroup", "0::/pods/a:b/c\n");
    put("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    put("memory.max", "1\n"); /* above the mount, so not a cgroup */
    put("cg/pods/a:b/c/memory.max", "max\n");
    put("cg/pods/a:b/c/memory.high", "max\n");
    assert_bound(limits_cgroup, LIMITS_NONE, "no cgroup limit");
    put("cg/pods/a:b/c/memory.max", "9000\n");
    assert_bound(limits_cgroup, 9000, "memory.max of the cgroup /pods/a:b/c");
    put("cg/pods/memory.max", "7000\n");
    assert_bound(limits_cgroup, 7000, "memory.max of the cgroup /pods");
    put("cg/pods/a:b/memory.high", "5000\n");
    assert_bound(limits_cgroup, 5000, "memory.high of the cgroup /pods/a:b");
}

TEST(a_namespace_shows_its_own_cgroup_as_the_root)
{
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("cg/memory.max", "4096\n");
    assert_bound(limits_cgroup, 4096, "memory.max of the cgroup /");

    /* Moved out of its namespace, a process is not under that limit. */
    put("proc/self/cgroup", "0::/../elsewhere\n");
    put("elsewhere/memory.max", "1\n");
    assert_bound(limits_cgroup, LIMITS_NONE, "no cgroup limit");
}

TEST(the_mount_that_shows_most_is_used)
{
    put("proc/self/cgroup", "0::/a/bc\n");
    put("proc/self/mountinfo", "1 0 0:26 / /covered rw - cgroup2 cgroup2 rw\n"
                               "2 0 0:26 /a/bc /leaf rw - cgroup2 cgroup2 rw\n"
                               "3 0 0:26 /a /my\\040cg rw master:1 shared:2 - cgroup2 none rw\n"
                               "4 0 0:26 /a/bc /leaf rw - cgroup2 cgroup2 rw\n");
    put("leaf/memory.max", "9000\n");
    put("my cg/bc/memory.max", "9000\n");
    put("my cg/memory.max", "3000\n");
    assert_bound(limits_cgroup, 3000, "memory.max of the cgroup /a");

    put("proc/self/mountinfo", "1 0 0:26 /a/b /sibling rw - cgroup2 cgroup2 rw\n");
    put("siblingc/memory.max", "1\n");
    assert_bound(limits_cgroup, LIMITS_NONE, "no cgroup limit");
}

TEST(a_hybrid_host_keeps_memory_on_version_1)
{
    put("proc/self/cgroup", "5:name=memory:/x\n4:blkio,memory:/a/b\n1:cpu:/x\n0::/x\n");
    put("proc/self/mountinfo", V2_MOUNT "31 23 0:27 / /cpu rw - cgroup cgroup rw,cpu\n"
                                        "32 23 0:28 / /mem rw - cgroup cgroup rw,blkio,memory\n");
    put("cg/x/memory.max", "1\n");
    put("cpu/a/b/memory.limit_in_bytes", "1\n");
    put("mem/a/b/memory.limit_in_bytes", V1_UNLIMITED);
    put("mem/memory.stat", "hierarchical_memory_limit " V1_UNLIMITED);
    assert_bound(limits_cgroup, LIMITS_NONE, "no cgroup limit");
    put("mem/a/memory.limit_in_bytes", "8000\n");
    assert_bound(limits_cgroup, 8000, "memory.limit_in_bytes of the cgroup /a");

    put("mem/a/memory.usage_in_bytes", "7000\n");
    put("mem/a/memory.stat", "active_file 1\ntotal_dirty 100\ntotal_writeback 20\n"
                             "total_inactive_file 2000\ntotal_active_file 500\n");
    assert_bound(limits_room, 1000 + 2500 - 120, "memory.limit_in_bytes of the cgroup /a");
}

TEST(version_1_can_reclaim_its_dentries)
{
    static const char source[] = "memory.limit_in_bytes of the cgroup /docker/1f";
    put("proc/self/cgroup", "4:memory:/docker/1f\n");
    put("proc/self/mountinfo", "32 23 0:28 /docker/1f /mem ro - cgroup cgroup rw,memory\n");
    put("mem/memory.limit_in_bytes", "9000\n");
    put("mem/memory.usage_in_bytes", "8900\n");
    put("mem/memory.stat", "total_rss 1400\ntotal_inactive_file 500\n");
    put("mem/memory.kmem.usage_in_bytes", "7000\n");
    put("proc/meminfo", "MemAvailable: 100 kB\nSReclaimable: 50 kB\n");
    assert_bound(limits_room, 100 + 500 + 7000, source);
    /* Kernel memory beyond the machine's caches is something else. */
    put("proc/meminfo", "MemAvailable: 100 kB\nSReclaimable: 1 kB\n");
    assert_bound(limits_room, 100 + 500 + KIB, source);
}

TEST(version_1_tells_of_ancestors_outside_a_container)
{
    put("proc/self/cgroup", "4:memory:/docker/1f\n");
    put("proc/self/mountinfo", "32 23 0:28 /docker/1f /mem ro - cgroup cgroup rw,memory\n");
    put("mem/memory.limit_in_bytes", "9000\n");
    put("mem/memory.stat", "cache 0\nhierarchical_memory_limit 9000\n");
    assert_bound(limits_cgroup, 9000, "memory.limit_in_bytes of the cgroup /docker/1f");
    put("mem/memory.stat", "cache 0\nhierarchical_memory_limit 2000\n");
    assert_bound(limits_cgroup, 2000,
                 "memory.limit_in_bytes of an ancestor of the cgroup /docker/1f");
}

TEST(room_is_what_the_fullest_ancestor_leaves)
{
    put("proc/self/cgroup", "0::/a/b\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("cg/a/b/memory.max", "10000\n");
    put("cg/a/b/memory.current", "9000\n");
    put("cg/a/b/memory.stat", "anon 2000\nfile 6500\nshmem 1500\nfile_dirty 700\n"
                              "file_writeback 300\ninactive_file 4000\nactive_file 1000\n"
                              "slab_reclaimable 200\nslab_unreclaimable 300\n");
    assert_bound(limits_room, 1000 + 4000 + 200, "memory.max of the cgroup /a/b");

    /* A neighbour fills the parent. Limits that change are seen without locating again. */
    struct limits limits;
    limits_locate(&limits);
    put("cg/a/memory.max", "50000\n");
    put("cg/a/memory.current", "47000\n");
    assert_int_equal(limits_room(&limits).bytes, 3000);
    assert_bound(limits_cgroup, 10000, "memory.max of the cgroup /a/b");
    put("proc/meminfo", "MemAvailable: 2 kB\n");
    assert_bound(limits_room, 2 * KIB, "the machine's memory");
    put("cg/a/memory.high", "40000\n");
    assert_bound(limits_room, 0, "memory.high of the cgroup /a");
}

TEST(cores_follow_the_least_quota_rounded_up)
{
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    int cores = CPU_COUNT(&allowed);
    put("proc/self/cgroup", "4:memory:/x\n0::/a/b\n");
    put("proc/self/mountinfo", V2_MOUNT "31 23 0:27 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
    put("cg/a/b/cpu.max", "max 100000\n");
    assert_int_equal(limits_cores(), cores);
    put("cg/a/b/cpu.max", "110000 100000\n");
    assert_int_equal(limits_cores(), LESSER(cores, 2));
    put("cg/a/cpu.max", "200000 400000\n");
    assert_int_equal(limits_cores(), 1);

    put("proc/self/cgroup", "3:cpuset:/x\n2:cpu,cpuacct:/a/b\n0::/a/b\n");
    put("cpu/a/b/cpu.cfs_quota_us", "-1\n");
    put("cpu/a/b/cpu.cfs_period_us", "100000\n");
    assert_int_equal(limits_cores(), cores);
    put("cpu/a/cpu.cfs_quota_us", "50000\n");
    put("cpu/a/cpu.cfs_period_us", "50000\n");
    assert_int_equal(limits_cores(), 1);
}

TEST(damaged_files_give_no_limit)
{
    static const char *const memberships[] = {"", "0", "0:", "0::", "::\n\n", "4:memory:/\n"};
    static const char *const mounts[] = {
        "", " - ", " - cgroup", " - cgroup2", "1 - cgroup x memory", "1 2 3 /\\ /\\7 - cgroup2 "};
    for (size_t i = 0; i < COUNT_OF(memberships); i++)
        for (size_t j = 0; j < COUNT_OF(mounts); j++) {
            put("proc/self/cgroup", memberships[i]);
            put("proc/self/mountinfo", mounts[j]);
            assert_bound(limits_cgroup, LIMITS_NONE, "no cgroup limit");
        }
}

TEST(the_real_machine_is_read)
{
    struct limits limits;
    limits_locate(&limits);
    uint64_t machine = limits_machine(&limits).bytes;
    assert_true(machine > 64 * MIB && machine != LIMITS_NONE);
    uint64_t room = limits_room(&limits).bytes;
    assert_true(room > 0 && room <= machine && room <= limits_cgroup(&limits).bytes);
}

TEST(a_footprint_counts_touched_pages)
{
    struct footprint before, after;
    assert_true(limits_footprint(getpid(), &before));
    static const int kinds[] = {MAP_PRIVATE, MAP_SHARED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        void *pages = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, kinds[i] | MAP_ANONYMOUS, -1, 0);
        assert_ptr_not_equal(pages, MAP_FAILED);
        memset(pages, 1, 16 * MIB);
        assert_true(limits_footprint(getpid(), &after));
        munmap(pages, 64 * MIB);
        uint64_t growth = after.unreclaimable_bytes - before.unreclaimable_bytes;
        assert_true(growth > 15 * MIB && growth < 24 * MIB);
        assert_true(after.pss_bytes > after.unreclaimable_bytes);
    }

    pid_t child = fork();
    if (child == 0)
        _exit(0);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_false(limits_footprint(child, &after));
}

TEST(tmpfs_is_memory)
{
    assert_true(limits_path_is_in_memory("/dev/shm"));
    assert_true(limits_path_is_in_memory("/dev/shm/not/made/yet/"));
    assert_false(limits_path_is_in_memory("/proc/not/made"));
    assert_int_equal(limits_path_is_in_memory("/not-made"), limits_path_is_in_memory("/"));
    assert_int_equal(limits_path_is_in_memory("not/made"), limits_path_is_in_memory("."));
}

#define ON_A_TREE(test) cmocka_unit_test_setup_teardown(test, make_tree, remove_tree)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_TREE(without_cgroups_the_machine_is_the_limit),
        ON_A_TREE(the_least_limit_among_ancestors_holds),
        ON_A_TREE(a_namespace_shows_its_own_cgroup_as_the_root),
        ON_A_TREE(the_mount_that_shows_most_is_used),
        ON_A_TREE(a_hybrid_host_keeps_memory_on_version_1),
        ON_A_TREE(version_1_can_reclaim_its_dentries),
        ON_A_TREE(version_1_tells_of_ancestors_outside_a_container),
        ON_A_TREE(room_is_what_the_fullest_ancestor_leaves),
        ON_A_TREE(cores_follow_the_least_quota_rounded_up),
        ON_A_TREE(damaged_files_give_no_limit),
        cmocka_unit_test(the_real_machine_is_read),
        cmocka_unit_test(a_footprint_counts_touched_pages),
        cmocka_unit_test(tmpfs_is_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
