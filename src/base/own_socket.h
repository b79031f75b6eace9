/* Where a user's own daemon listens by default. The system removes $XDG_RUNTIME_DIR when they log
 * out, so there is a socket in /tmp as well. The Python client has the same rules. */
#ifndef RECURD_BASE_OWN_SOCKET_H
#define RECURD_BASE_OWN_SOCKET_H

#include <limits.h>
#include <stdbool.h>

struct own_sockets {
    char runtime[PATH_MAX]; /* empty without $XDG_RUNTIME_DIR */
    char lasting[PATH_MAX];
};

void own_sockets_locate(struct own_sockets *sockets);

#endif
