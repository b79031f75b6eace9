/* What recurd does only because of a fault or a gap in gRPC's C library. For each, a test in
 * tests/unit/grpc/test_faults.c drives the plain library, and fails once the workaround can go.
 *
 * Five more shape other modules, and are tested there too:
 * - gRPC does not say which connection a call came on, so each has its own server (connections.c).
 * - It does no TLS on a socket that it did not accept, so the loop does that (tls_relay.c).
 * - Cancelling does not end a blocked write, so the server shuts the socket down (connections.c).
 * - Its clients cannot name a path with a comma, so those are refused (listener.c, c/address.c).
 * - Its clients' credentials have moved between headers, as the server's have (c/credentials.c). */
#ifndef RECURD_SERVER_TRANSPORT_GRPC_WORKAROUNDS_H
#define RECURD_SERVER_TRANSPORT_GRPC_WORKAROUNDS_H

#include <grpc/grpc.h>

/* A channel argument. gRPC probes a link's bandwidth and widens its windows to match, past
 * grpc.http2.lookahead_bytes. Unless that is off, nothing bounds what an unread stream buffers. */
#define WORKAROUND_FIXED_WINDOWS {"grpc.http2.bdp_probe", 0}

/* Gives a connected socket to a started server, which owns it from now on. Without memory, it
 * hangs up instead. Any thread may call it.
 *
 * gRPC shuts a socket down both ways as soon as the last call on an old connection ends. A client
 * that then acknowledges anything gets a broken pipe, and drops the results that it has not yet
 * read. So on this descriptor gRPC's shutdown closes only the writing side. The caller keeps a
 * duplicate, and closes that when the client has hung up or has had long enough. */
void workaround_serve_socket(grpc_server *server, int socket);

/* Call it before grpc_init. gRPC starts threads as it sees fit, and has no setting for what they
 * take. Each would have an 8 MiB stack, all of which RLIMIT_DATA counts, and its own malloc arena.
 * This changes the defaults of the whole process. */
void workaround_limit_thread_memory(void);

/* gRPC takes its buffers from malloc, among small blocks that live longer. So they stay resident
 * when they have been freed, until this is called. */
void workaround_release_freed_buffers(void);

/* Call it before grpc_init. gRPC logs to standard error, and its C interface cannot redirect that.
 * A GRPC_VERBOSITY that the user has set still holds. */
void workaround_silence_log(void);

#endif
