/* What the HTTP port answers: the page's files, its calls, /metrics and the probes. */
#ifndef RECURD_SERVER_HTTP_ROUTES_H
#define RECURD_SERVER_HTTP_ROUTES_H

#include "server/http/exchange.h"
#include "server/metrics/machine.h"

struct http_reply routes_answer(const struct metrics_sources *sources,
                                const struct http_request *request);

#endif
