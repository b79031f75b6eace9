#include "memory/limits.h"

#include "base/text.h"
#include "base/util.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Version 1 writes "no limit" as 2^63 rounded down to a page. */
#define LEAST_UNLIMITED ((uint64_t)1 << 62)

static FILE *open_in(const char *directory, const char *name)
{
    char path[PATH_MAX] = "";
    return text_append(path, sizeof path, "%s/%s", directory, name) ? fopen(path, "re") : NULL;
}

/* A line "KEY 12", or "KEY: 12 kB". The empty key matches a number that stands alone. */
struct field {
    const char *key;
    uint64_t bytes;
    bool found;
};

static void match_field(const char *line, struct field *field)
{
    size_t length = strlen(field->key);
    if (strncmp(line, field->key, length) != 0)
        return;
    size_t gap = strspn(line + length, ": \t");
    const char *digits = line + length + gap;
    if ((length > 0 && gap == 0) || !isdigit((unsigned char)*digits))
        return;
    char *unit;
    uint64_t number = strtoull(digits, &unit, 10);
    field->bytes = strncmp(unit, " kB", 3) == 0 ? number * KIB : number;
    field->found = true;
}

static void read_fields(const char *directory, const char *name, struct field *fields, size_t count)
{
    FILE *file = open_in(directory, name);
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file))
        for (size_t i = 0; i < count; i++)
            match_field(line, &fields[i]);
    fclose(file);
}

static uint64_t read_field(const char *directory, const char *name, const char *key)
{
    struct field field = {.key = key, .bytes = LIMITS_NONE};
    read_fields(directory, name, &field, 1);
    return field.bytes < LEAST_UNLIMITED ? field.bytes : LIMITS_NONE;
}

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount - LESSER(amount, taken);
}

static bool list_has(char *list, const char *item)
{
    for (const char *next; (next = strsep(&list, ","));)
        if (strcmp(next, item) == 0)
            return true;
    return false;
}

/* Lines are "ID:CONTROLLERS:NAME". On a hybrid host a controller is with a v1 line that lists it.
 */
static int read_membership(const char *proc, const char *controller, char name[PATH_MAX])
{
    FILE *file = open_in(proc, "self/cgroup");
    if (!file)
        return 0;
    int version = 0;
    char *line = NULL;
    for (size_t capacity = 0; version != 1 && getline(&line, &capacity, file) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        int here = *controllers ? list_has(controllers, controller) : 2;
        if (here && text_copy(name, PATH_MAX, strsep(&rest, "\n")))
            version = here;
    }
    free(line);
    fclose(file);
    return version;
}

/* mountinfo writes a space as \040. The root becomes the empty string, so that paths join. */
static char *plain_path(char *path)
{
    char *to = path;
    for (const char *from = path; *from; to++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return strcmp(path, "/") == 0 ? path + 1 : path;
}

struct mount {
    const char *top, *point;
};

/* "ID PARENT DEVICE TOP POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS" */
static bool parse_cgroup_mount(char *line, int version, const char *controller, struct mount *mount)
{
    char *tail = strstr(line, " - "), *words[5];
    if (!tail)
        return false;
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (strcmp(type, version == 1 ? "cgroup" : "cgroup2") != 0 ||
        (version == 1 && !list_has(strsep(&tail, "\n"), controller)))
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = strsep(&line, " ");
    if (!words[4])
        return false;
    *mount = (struct mount){plain_path(words[3]), plain_path(words[4])};
    return true;
}

/* Of the mounts that show the cgroup, the one that shows most of its ancestors is kept. */
static void consider_mount(struct limits *limits, const char *root, struct mount mount,
                           const char *name)
{
    size_t length = strlen(mount.top);
    if (strncmp(name, mount.top, length) != 0 || (name[length] && name[length] != '/'))
        return;
    const char *below = strcmp(name, "/") == 0 ? "" : name + length;
    char directory[PATH_MAX] = "";
    if ((*limits->cgroup && length >= strlen(limits->top)) || strncmp(below, "/../", 4) == 0 ||
        !text_append(directory, sizeof directory, "%s%s%s", root, mount.point, below) ||
        access(directory, F_OK) != 0)
        return;
    text_copy(limits->cgroup, sizeof limits->cgroup, directory);
    text_copy(limits->top, sizeof limits->top, mount.top);
    limits->mount_length = strlen(directory) - strlen(below);
}

static void locate(struct limits *limits, const char *controller)
{
    const char *root = getenv("RECURD_SYSTEM_ROOT");
    root = root ? root : "";
    *limits = (struct limits){0};
    text_append(limits->proc, sizeof limits->proc, "%s/proc", root);

    char name[PATH_MAX], *line = NULL;
    int version = read_membership(limits->proc, controller, name);
    FILE *file = version ? open_in(limits->proc, "self/mountinfo") : NULL;
    if (!file)
        return;
    struct mount mount;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;)
        if (parse_cgroup_mount(line, version, controller, &mount))
            consider_mount(limits, root, mount, name);
    free(line);
    fclose(file);
    limits->cgroup_version = *limits->cgroup ? version : 0;
}

void limits_locate(struct limits *limits)
{
    locate(limits, "memory");
}

static struct bound machine_bound(const struct limits *limits, const char *key, const char *source)
{
    struct bound bound = {.bytes = read_field(limits->proc, "meminfo", key)};
    text_copy(bound.source, sizeof bound.source, source);
    return bound;
}

struct bound limits_machine(const struct limits *limits)
{
    return machine_bound(limits, "MemTotal", "the machine's memory");
}

/* Version 1 does not say how much of a cgroup's kernel memory is caches, such as dentries. The rest
 * is small, so all of it counts as that, up to what the whole machine has of them. */
static uint64_t version_1_slab_in(const char *directory, const char *proc)
{
    uint64_t kernel = read_field(directory, "memory.kmem.usage_in_bytes", "");
    if (kernel == LIMITS_NONE)
        return 0;
    uint64_t machine = read_field(proc, "meminfo", "SReclaimable");
    return LESSER(kernel, machine);
}

/* tmpfs is on the anonymous lists, so it is not among the file pages here. */
static uint64_t unreclaimable_in(const char *directory, const struct limits *limits)
{
    int version = limits->cgroup_version;
    enum {
        ACTIVE,
        INACTIVE,
        DIRTY,
        WRITEBACK,
        SLAB,
        FIELDS
    };
    static const char *const keys[][FIELDS] = {
        [1] = {"total_active_file", "total_inactive_file", "total_dirty", "total_writeback"},
        [2] = {"active_file", "inactive_file", "file_dirty", "file_writeback", "slab_reclaimable"},
    };
    struct field stat[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        stat[i] = (struct field){.key = keys[version][i]};
    read_fields(directory, "memory.stat", stat, version == 1 ? SLAB : FIELDS);
    if (version == 1)
        stat[SLAB].bytes = version_1_slab_in(directory, limits->proc);
    uint64_t used =
        read_field(directory, version == 1 ? "memory.usage_in_bytes" : "memory.current", "");
    uint64_t clean =
        less(stat[ACTIVE].bytes + stat[INACTIVE].bytes, stat[DIRTY].bytes + stat[WRITEBACK].bytes);
    return used == LIMITS_NONE ? 0 : less(used, clean + stat[SLAB].bytes);
}

/* Version 1 also tells of the least limit on the ancestors that a container cannot see. */
static struct bound limit_in(const char *directory, int version, bool topmost)
{
    static const char *const files[][2] = {
        [1] = {"memory.limit_in_bytes"}, [2] = {"memory.max", "memory.high"}};
    struct bound least = {.bytes = LIMITS_NONE};
    for (size_t i = 0; i < 2 && files[version][i]; i++) {
        uint64_t bytes = read_field(directory, files[version][i], "");
        if (bytes < least.bytes) {
            least.bytes = bytes;
            text_copy(least.source, sizeof least.source, files[version][i]);
        }
    }
    if (version == 1 && topmost) {
        uint64_t bytes = read_field(directory, "memory.stat", "hierarchical_memory_limit");
        if (bytes < least.bytes)
            least = (struct bound){bytes, "memory.limit_in_bytes of an ancestor"};
    }
    return least;
}

static struct bound least_over_cgroups(const struct limits *limits, bool less_use)
{
    struct bound least = {LIMITS_NONE, "no cgroup limit"};
    char directory[PATH_MAX];
    text_copy(directory, sizeof directory, limits->cgroup);
    while (limits->cgroup_version) {
        char *below = directory + limits->mount_length, *last = strrchr(below, '/');
        struct bound here = limit_in(directory, limits->cgroup_version, !last);
        if (less_use && here.bytes != LIMITS_NONE)
            here.bytes = less(here.bytes, unreclaimable_in(directory, limits));
        if (here.bytes < least.bytes) {
            least = here;
            text_append(least.source, sizeof least.source, " of the cgroup %s%s", limits->top,
                        *limits->top || *below ? below : "/");
            text_make_printable(least.source);
        }
        if (!last)
            break;
        *last = '\0';
    }
    return least;
}

struct bound limits_cgroup(const struct limits *limits)
{
    return least_over_cgroups(limits, false);
}

struct bound limits_room(const struct limits *limits)
{
    struct bound machine = machine_bound(limits, "MemAvailable", "the machine's memory");
    struct bound cgroup = least_over_cgroups(limits, true);
    return cgroup.bytes < machine.bytes ? cgroup : machine;
}

/* Version 2 writes "QUOTA PERIOD" or "max PERIOD"; version 1 has a file for each, and -1. */
static uint64_t cores_in(const char *directory, int version)
{
    uint64_t quota = read_field(directory, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", "");
    if (quota == LIMITS_NONE)
        return LIMITS_NONE;
    char before_period[24] = "";
    if (version == 2)
        text_append(before_period, sizeof before_period, "%" PRIu64, quota);
    uint64_t period =
        read_field(directory, version == 1 ? "cpu.cfs_period_us" : "cpu.max", before_period);
    return period == 0 || period == LIMITS_NONE ? LIMITS_NONE : DIVIDE_UP(quota, period);
}

int limits_cores(void)
{
    cpu_set_t allowed;
    uint64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    struct limits cpu;
    locate(&cpu, "cpu");
    while (cpu.cgroup_version) {
        uint64_t here = cores_in(cpu.cgroup, cpu.cgroup_version);
        cores = LESSER(cores, here);
        char *last = strrchr(cpu.cgroup + cpu.mount_length, '/');
        if (!last)
            break;
        *last = '\0';
    }
    return (int)GREATER(cores, 1);
}

/* Before Linux 5.3, and in sandboxes, there are only resident sizes. Those err on the high side. */
bool limits_footprint(pid_t process, struct footprint *footprint)
{
    char directory[32] = "";
    text_append(directory, sizeof directory, "/proc/%ld", (long)process);
    struct field shares[] = {{.key = "Pss"}, {.key = "Pss_Anon"}, {.key = "Pss_Shmem"}};
    struct field sizes[] = {{.key = "VmRSS"}, {.key = "RssAnon"}, {.key = "RssShmem"}};
    const struct field *fields = shares;
    read_fields(directory, "smaps_rollup", shares, COUNT_OF(shares));
    if (!shares[1].found) {
        read_fields(directory, "status", sizes, COUNT_OF(sizes));
        fields = sizes;
    }
    footprint->pss_bytes = fields[0].bytes;
    footprint->unreclaimable_bytes =
        fields[1].found ? fields[1].bytes + fields[2].bytes : fields[0].bytes;
    return fields[0].found;
}

bool limits_path_is_in_memory(const char *path)
{
    char nearest[PATH_MAX] = "";
    if (!text_append(nearest, sizeof nearest, "%s/%s", *path == '/' ? "/." : ".", path))
        return false;
    struct statfs system;
    while (statfs(nearest, &system) != 0) {
        char *last = strrchr(nearest, '/');
        if (errno != ENOENT || !last)
            return false;
        *last = '\0';
    }
    return system.f_type == TMPFS_MAGIC || (uint32_t)system.f_type == RAMFS_MAGIC;
}
