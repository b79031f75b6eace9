#include "server/http/routes.h"

#include "server/http/page_calls.h"
#include "server/http/page_files.h"
#include "server/metrics/prometheus.h"

#include <string.h>

#define CALL_PREFIX "/api/"

static struct http_reply say(enum http_status status, const char *text)
{
    return (struct http_reply){status, PLAIN_TEXT, text, .bytes = strlen(text)};
}

/* NULL once it takes calls. */
static const char *why_not_ready(const struct metrics_sources *sources)
{
    const struct connections *connections = sources->calls->connections;
    if (!state_is_usable(sources->datasets->state))
        return "the state directory is gone or read-only\n";
    return connections->is_shut_down       ? "shutting down\n"
           : connections->listeners->count ? NULL
                                           : "starting\n";
}

static struct http_reply report_metrics(const struct metrics_sources *sources)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *page = open_memstream(&text, &bytes);
    if (!page)
        return (struct http_reply){.body = NULL};
    struct machine_metrics metrics;
    machine_measure(&metrics, sources);
    prometheus_write(page, &metrics, !why_not_ready(sources));
    bool is_whole = !ferror(page);
    is_whole &= fclose(page) == 0;
    return (struct http_reply){HTTP_OK, PROMETHEUS_CONTENT_TYPE, is_whole ? text : NULL, bytes,
                               text};
}

struct http_reply routes_answer(const struct metrics_sources *sources,
                                const struct http_request *request)
{
    const char *path = request->path;
    bool is_call = strncmp(path, CALL_PREFIX, strlen(CALL_PREFIX)) == 0;
    if (strcmp(request->method, "GET") != 0 && strcmp(request->method, "HEAD") != 0)
        return say(HTTP_METHOD_NOT_ALLOWED,
                   "This port takes GET and HEAD. gRPC is on the --listen address.\n");
    if (strcmp(path, "/metrics") == 0)
        return report_metrics(sources);
    if (strcmp(path, "/healthz") == 0)
        return say(HTTP_OK, "ok\n");
    if (is_call || strcmp(path, "/readyz") == 0) {
        const char *reason = why_not_ready(sources);
        if (reason)
            return say(HTTP_UNAVAILABLE, reason);
        return is_call ? page_call(sources->calls, path + strlen(CALL_PREFIX), request)
                       : say(HTTP_OK, "ok\n");
    }
    struct http_reply file = page_file(path);
    return file.body
               ? file
               : say(HTTP_NOT_FOUND, "recurd serves /, /metrics, /healthz and /readyz here.\n");
}
