/* Preloaded into a daemon, it fails calls that change what is under RECURD_FAULTY_DIR. The server
 * and its workers share one count of them, in the file RECURD_FAULT_PLAN, which a test may rewrite
 * at any time. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Calls are numbered from 1, and those from `first` to `last` fail. */
static struct plan {
    _Atomic int64_t count, first, last;
    _Atomic int64_t cause; /* an errno, or 0 to kill the process that makes the call */
} *plan;
static const char *directory;

__attribute__((constructor)) static void read_plan(void)
{
    const char *path = getenv("RECURD_FAULT_PLAN");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    directory = getenv("RECURD_FAULTY_DIR");
    if (file < 0 || !directory)
        abort();
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static bool fails_on_path(const char *path)
{
    if (!plan || strncmp(path, directory, strlen(directory)) != 0)
        return false;
    int64_t number = ++plan->count;
    if (number < plan->first || number > plan->last)
        return false;
    if (plan->cause == 0)
        kill(getpid(), SIGKILL);
    errno = (int)plan->cause;
    return true;
}

static bool fails_on(int descriptor)
{
    char name[32], path[PATH_MAX] = "";
    snprintf(name, sizeof name, "/proc/self/fd/%d", descriptor);
    return readlink(name, path, sizeof path - 1) > 0 && fails_on_path(path);
}

/* A write that fails leaves half of its bytes behind, as a disk that fills does. */
static ssize_t write_with(long call, int descriptor, const void *data, size_t bytes, off_t offset)
{
    if (!fails_on(descriptor))
        return syscall(call, descriptor, data, bytes, offset);
    int cause = errno;
    syscall(call, descriptor, data, bytes / 2, offset);
    errno = cause;
    return -1;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t write(int descriptor, const void *data, size_t bytes)
{
    return write_with(SYS_write, descriptor, data, bytes, 0);
}

ssize_t pwrite(int descriptor, const void *data, size_t bytes, off_t offset)
{
    return write_with(SYS_pwrite64, descriptor, data, bytes, offset);
}

ssize_t pwrite64(int descriptor, const void *data, size_t bytes, off64_t offset)
{
    return write_with(SYS_pwrite64, descriptor, data, bytes, offset);
}

int fsync(int descriptor)
{
    return fails_on(descriptor) ? -1 : (int)syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor)
{
    return fails_on(descriptor) ? -1 : (int)syscall(SYS_fdatasync, descriptor);
}

int rename(const char *from, const char *to)
{
    return fails_on_path(to) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
