/* Preloaded into a daemon, it lets a test decide who is calling, and make the disk or the name
 * service hang. The test writes these files in the directory RECURD_FAKE_SYSTEM:
 *
 *   peer            the uid at the other end of every unix socket
 *   UID.name        that uid's login name
 *   slow-names      while it is there, getpwuid_r does not return
 *   slow-disk       likewise for fsync and fdatasync in the server
 *   sluggish-disk   while it is there, each of those takes 50 ms
 *   failing-disk    while it is there, those two fail in the server
 *
 * For each of these calls the server adds a line to `calls`: "sync" or "name", and then "loop" if
 * it was made on the main thread, or else "pool". */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_server;

__attribute__((constructor)) static void note_role(int count, char **arguments)
{
    is_server = count > 1 && strcmp(arguments[1], "serve") == 0;
}

static int open_file(const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("RECURD_FAKE_SYSTEM"), name);
    return open(path, flags | O_CLOEXEC, 0600);
}

/* False if there is no such file. */
static bool read_text(const char *name, char *text, size_t capacity)
{
    int file = open_file(name, O_RDONLY);
    if (file < 0)
        return false;
    ssize_t bytes = read(file, text, capacity - 1);
    text[bytes > 0 ? bytes : 0] = '\0';
    close(file);
    return true;
}

static bool exists(const char *name)
{
    return read_text(name, (char[1]){0}, 1);
}

static void note_and_wait(const char *call, const char *while_there)
{
    int file = open_file("calls", O_WRONLY | O_CREAT | O_APPEND);
    dprintf(file, "%s %s\n", call, syscall(SYS_gettid) == getpid() ? "loop" : "pool");
    close(file);
    while (exists(while_there))
        usleep(5000);
}

static int sync_with(long call, int descriptor)
{
    if (is_server)
        note_and_wait("sync", "slow-disk");
    if (is_server && exists("sluggish-disk"))
        usleep(50000);
    if (!is_server || !exists("failing-disk"))
        return (int)syscall(call, descriptor);
    errno = EIO;
    return -1;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int fsync(int descriptor)
{
    return sync_with(SYS_fsync, descriptor);
}

int fdatasync(int descriptor)
{
    return sync_with(SYS_fdatasync, descriptor);
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *strings, size_t capacity,
               struct passwd **found)
{
    char name[32];
    snprintf(name, sizeof name, "%u.name", (unsigned)uid);
    note_and_wait("name", "slow-names");
    *entry = (struct passwd){.pw_name = strings, .pw_uid = uid};
    *found = read_text(name, strings, capacity) ? entry : NULL;
    return 0;
}

int getsockopt(int socket, int level, int option, void *value, socklen_t *length)
{
    char uid[16];
    int result = (int)syscall(SYS_getsockopt, socket, level, option, value, length);
    if (result == 0 && level == SOL_SOCKET && option == SO_PEERCRED &&
        read_text("peer", uid, sizeof uid))
        ((struct ucred *)value)->uid = (uid_t)strtoul(uid, NULL, 10);
    return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
