/* --http-listen. clients.h accepts connections, libmicrohttpd speaks HTTP on them, and routes.h
 * answers. All run on the loop's thread, so an answer also shows that the loop is turning. The
 * library is loaded only if the flag is given, because it brings a TLS library of its own, which is
 * never used. */
#ifndef RECURD_SERVER_HTTP_HTTP_H
#define RECURD_SERVER_HTTP_HTTP_H

#include "server/metrics/machine.h"

/* Does nothing if `address` is NULL. */
bool http_open(const char *address, uv_loop_t *loop, const struct metrics_sources *sources,
               struct error *error);
/* Before the loop is closed. The rest is freed as the loop runs. */
void http_close(void);
/* With the port that was chosen; "" without the flag. */
const char *http_address(void);

#endif
