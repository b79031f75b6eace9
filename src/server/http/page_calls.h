/* The page's calls. GET /api/ListJobs?page=7 runs the handler of that RPC for the holder of the
 * request's token, and gives its first response as JSON. So the page has no access rules and no
 * queries of its own. Only methods that change nothing can be called. */
#ifndef RECURD_SERVER_HTTP_PAGE_CALLS_H
#define RECURD_SERVER_HTTP_PAGE_CALLS_H

#include "server/http/exchange.h"
#include "server/transport/call.h"

struct http_reply page_call(struct calls *calls, const char *name,
                            const struct http_request *request);

#endif
