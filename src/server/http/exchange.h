/* A request and its reply, apart from the library that reads and writes them. */
#ifndef RECURD_SERVER_HTTP_EXCHANGE_H
#define RECURD_SERVER_HTTP_EXCHANGE_H

#include "server/http/clients.h"

#define MAX_HTTP_PARAMETERS 8
#define PLAIN_TEXT "text/plain; charset=utf-8"

enum http_status {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_INTERNAL_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
};

/* The texts are decoded, and last until the reply is made. */
struct http_request {
    struct http_client *client;
    const char *method, *path;
    const char *authorization; /* NULL without one */
    bool has_bad_query;        /* too many parameters, one without a value, or a NUL in one */
    size_t parameter_count;
    struct http_parameter {
        const char *name, *value;
    } parameters[MAX_HTTP_PARAMETERS];
};

struct http_reply {
    enum http_status status;
    const char *type;
    const char *body; /* NULL if there was no memory for it, which closes the connection */
    size_t bytes;
    void *allocation; /* the body, if whoever sends it must free it */
};

#endif
