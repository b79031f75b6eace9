/* gRPC does no TLS on a socket that it did not accept itself. So the loop does it, and relays the
 * plain text through a socket pair. Neither side is read while the other cannot be written to. */
#ifndef RECURD_SERVER_TRANSPORT_TLS_RELAY_H
#define RECURD_SERVER_TRANSPORT_TLS_RELAY_H

#include "base/util.h"

#include <openssl/types.h>
#include <stdbool.h>
#include <uv.h>

/* The most that one relay holds: OpenSSL's state, its own buffers, and the pair's in the kernel. */
#define TLS_RELAY_BYTES (384 * KIB)
#define MAX_CERTIFIED_NAME_BYTES 64

struct tls_relay;

struct tls_relay_events {
    /* The owner takes over `plain_socket`. The name is empty without mutual TLS. */
    void (*on_ready)(void *owner, int plain_socket, const char *certified_name);
    /* The handshake or the client has failed, or it has finished. The owner must close it. */
    void (*on_end)(void *owner);
};

/* Takes over the socket, even if it returns NULL. No event comes before it has returned. tls.h has
 * the protocols. */
struct tls_relay *tls_relay_start(uv_loop_t *loop, SSL_CTX *context, const char *protocol,
                                  int socket, const struct tls_relay_events *events, void *owner);
/* Whether it holds something that the client has not yet taken. */
bool tls_relay_has_unsent(const struct tls_relay *relay);
/* Ends, perhaps at once, when the plain socket has been closed and all from it has been sent. */
void tls_relay_finish(struct tls_relay *relay);
/* No event follows. It is freed once libuv has let go of it. */
void tls_relay_close(struct tls_relay *relay);

/* Logs a client that got no further than the handshake, unless too many have been lately. */
void tls_relay_log_timeout(const struct tls_relay *relay);

#endif
