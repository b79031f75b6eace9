#include "server/transport/grpc_workarounds.h"

#include "base/util.h"

/* Debian 12's gRPC 1.51 declares the insecure credentials in the second, and 1.83 in the first. */
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#else
#include <grpc/grpc_security.h>
#endif
#include <grpc/grpc_posix.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREAD_STACK_BYTES (512 * KIB)
#define MALLOC_ARENAS 2

/* For each descriptor, the inode of the socket that gRPC was last given under that number, or 0.
 * gRPC does not say when it closes one, so entries are never removed. Whatever reuses the number
 * has another inode. The table is at most twice as long as the limit on descriptors. */
static struct {
    pthread_mutex_t lock;
    ino_t *inodes;
    size_t count;
} served = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* 0 unless it is a socket. */
static ino_t inode_of(int socket)
{
    struct stat status;
    return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static bool grow_table(size_t count)
{
    ino_t *inodes = realloc(served.inodes, count * sizeof *inodes);
    if (!inodes)
        return false;
    memset(inodes + served.count, 0, (count - served.count) * sizeof *inodes);
    served.inodes = inodes;
    served.count = count;
    return true;
}

static bool mark_as_served(int socket)
{
    ino_t inode = inode_of(socket);
    pthread_mutex_lock(&served.lock);
    bool ok = (size_t)socket < served.count || grow_table(2 * ((size_t)socket + 1));
    if (ok)
        served.inodes[socket] = inode;
    pthread_mutex_unlock(&served.lock);
    return ok;
}

static bool is_served(int socket)
{
    pthread_mutex_lock(&served.lock);
    ino_t inode = (size_t)socket < served.count ? served.inodes[socket] : 0;
    pthread_mutex_unlock(&served.lock);
    return inode != 0 && inode == inode_of(socket);
}

/* The dynamic linker binds gRPC's calls to this in place of the C library's. gRPC has no hook for
 * its sockets, and to keep the real one from it would cost a copy of every message. For any other
 * descriptor, even a duplicate of one of gRPC's, it is the plain system call. */
int shutdown(int socket, int how)
{
    if (how == SHUT_RDWR && is_served(socket))
        how = SHUT_WR;
    return (int)syscall(SYS_shutdown, socket, how);
}

void workaround_serve_socket(grpc_server *server, int socket)
{
    if (!mark_as_served(socket)) {
        shutdown(socket, SHUT_RDWR);
        close(socket);
        return;
    }
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    grpc_server_add_channel_from_fd(server, socket, credentials);
    grpc_server_credentials_release(credentials);
}

void workaround_limit_thread_memory(void)
{
    mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    /* A free block in a fast bin keeps a thread's arena from shrinking, and malloc_trim does not
     * release the end of such an arena either. */
    mallopt(M_MXFAST, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void workaround_release_freed_buffers(void)
{
    malloc_trim(0);
}

void workaround_silence_log(void)
{
    setenv("GRPC_VERBOSITY", "NONE", false);
}
