/* What the system lets this process have, from /proc and the cgroup files. RECURD_SYSTEM_ROOT
 * names a directory that stands for / in tests, except for footprints. */
#ifndef RECURD_MEMORY_LIMITS_H
#define RECURD_MEMORY_LIMITS_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* There is no limit, or none could be read. */
#define LIMITS_NONE UINT64_MAX

struct bound {
    uint64_t bytes;
    char source[192]; /* "the machine's memory", "memory.max of the cgroup /a/b" */
};

/* Where the files are. Their contents may change at any time, so each question reads them anew. */
struct limits {
    char proc[PATH_MAX];
    int cgroup_version;    /* of the memory controller; 0 if there is none */
    char cgroup[PATH_MAX]; /* this process's directory */
    size_t mount_length;   /* how much of that names the topmost directory in sight */
    char top[PATH_MAX];    /* the name of the cgroup there; empty for the root */
};

void limits_locate(struct limits *limits);

struct bound limits_machine(const struct limits *limits);
/* The least limit on this process's cgroup and its ancestors. memory.high counts: above it the
 * kernel stalls the processes. A v2 ancestor outside the cgroup namespace cannot be seen. */
struct bound limits_cgroup(const struct limits *limits);
/* What can still be taken before the kernel must kill: the least of the machine's available memory
 * and each limited cgroup's limit less what cannot be reclaimed from it. Dirty pages count as used,
 * and swap does not count as room. */
struct bound limits_room(const struct limits *limits);

/* The cores that this process may run on, or the least CPU quota of its cgroups, rounded up. */
int limits_cores(void);

struct footprint {
    uint64_t pss_bytes;
    uint64_t unreclaimable_bytes; /* the part that is anonymous or shared memory */
};

/* The kernel walks the process's pages for this, so ask seldom. False if the process is gone. */
bool limits_footprint(pid_t process, struct footprint *footprint);

/* Whether files at `path` would live in memory: tmpfs or ramfs. The path need not exist yet. */
bool limits_path_is_in_memory(const char *path);

#endif
