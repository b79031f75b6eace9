#include "base/own_socket.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint32_t fnv1a(const char *text)
{
    uint32_t hash = 0x811c9dc5;
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x01000193;
    return hash;
}

void own_sockets_locate(struct own_sockets *sockets)
{
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    char usual[32] = "", name[16] = "";
    text_append(usual, sizeof usual, "/run/user/%u", (unsigned)geteuid());
    sockets->runtime[0] = sockets->lasting[0] = '\0';
    if (runtime && *runtime)
        text_append(sockets->runtime, sizeof sockets->runtime, "%s/recurd/recurd.sock", runtime);
    /* Whoever sets the variable to something else wants a daemon apart from their usual one. */
    if (runtime && *runtime && strcmp(runtime, usual) != 0)
        text_append(name, sizeof name, "-%08x", fnv1a(runtime));
    text_append(sockets->lasting, sizeof sockets->lasting, "/tmp/recurd-%u/recurd%s.sock",
                (unsigned)geteuid(), name);
}
