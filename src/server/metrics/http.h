/* --http-listen: /metrics, /healthz and /readyz. libmicrohttpd speaks HTTP, on the loop's thread,
 * so an answer also shows that the loop is turning. It is loaded only if the flag is given, because
 * it brings a TLS library of its own, which is never used. */
#ifndef RECURD_SERVER_METRICS_HTTP_H
#define RECURD_SERVER_METRICS_HTTP_H

#include "server/transport/listener.h"

struct server;

/* Does nothing without the flag. */
bool http_open(struct server *server, struct error *error);
/* Before the loop is closed. The rest is freed as the loop runs. */
void http_close(void);
/* With the port that was chosen; "" without the flag. */
const char *http_address(void);

#endif
