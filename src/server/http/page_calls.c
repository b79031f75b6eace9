#include "server/http/page_calls.h"

#include "server/transport/dispatch.h"
#include "wire/messages.h"
#include "wire/report.h"

#include <stdlib.h>
#include <string.h>

#define READING(name, type)                                                                        \
    {#name, "/recurd.v1.RecurdService/" #name, &recurd__v1__##type##_response__descriptor}

/* call_directly says what their handlers must be like. */
static const struct readable {
    const char *name, *path;
    const ProtobufCMessageDescriptor *response_type;
} readable_methods[] = {
    READING(GetStatus, get_status), READING(GetMetrics, get_metrics),
    READING(GetUsage, get_usage),   READING(ListJobs, list_jobs),
    READING(WatchJob, watch_job),   READING(WatchMetrics, watch_metrics),
};

static const struct readable *find_readable(const char *name, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(readable_methods); i++)
        if (strcmp(name, readable_methods[i].name) == 0)
            return &readable_methods[i];
    error_set(error, ERROR_NOT_FOUND, "Use gRPC, on the --listen address.",
              "That method cannot be called over HTTP");
    return NULL;
}

/* A token is needed even under --auth none, which speaks only of who can reach gRPC's ports. A
 * browser never adds one by itself, so no other site can make it act for its user. */
static bool identify_caller(struct calls *calls, const struct http_request *request,
                            struct caller *caller, struct error *error)
{
    const struct settings *settings = calls->users->settings;
    const struct http_client *client = request->client;
    if (!request->authorization)
        return FAIL(error, ERROR_UNAUTHENTICATED,
                    "Get one with \"recurd token create\" on the daemon's machine.",
                    "The daemon needs a token");
    if (!client->relay && settings->tls.client_authority)
        return FAIL(error, ERROR_PERMISSION, "Use https, with a client's certificate.",
                    "Under mutual TLS the daemon takes no token in plain text");
    if (!client->relay && !client->is_loopback && !settings->without_tls)
        return FAIL(error, ERROR_PERMISSION,
                    "Revoke it if it has crossed a network. Use https, or an SSH tunnel.",
                    "The daemon takes no token in plain text from another machine");
    struct credentials credentials = {request->authorization, strlen(request->authorization),
                                      .unix_socket = -1, .certified_name = ""};
    return identify(calls->logins, &credentials, caller, error);
}

static ProtobufCMessage *new_message(const ProtobufCMessageDescriptor *type, struct pool *pool,
                                     struct error *error)
{
    return message_unpack(type, NULL, 0, pool, error);
}

static bool set_value(void *to, ProtobufCType type, const char *text)
{
    uint64_t number;
    bool is_true = strcmp(text, "true") == 0;
    if (type == PROTOBUF_C_TYPE_STRING && text_is_utf8(text))
        *(const char **)to = text;
    else if (type == PROTOBUF_C_TYPE_BOOL && (is_true || strcmp(text, "false") == 0))
        *(protobuf_c_boolean *)to = is_true;
    else if (type == PROTOBUF_C_TYPE_UINT64 && text_parse_count(text, &number))
        *(uint64_t *)to = number;
    else if (type == PROTOBUF_C_TYPE_UINT32 && text_parse_count(text, &number) &&
             number <= UINT32_MAX)
        *(uint32_t *)to = (uint32_t)number;
    else
        return false;
    return true;
}

/* "job.name" is the field `name` of the message in the field `job`. */
static bool set_field(ProtobufCMessage *message, struct http_parameter parameter, struct pool *pool,
                      struct error *error)
{
    for (const char *path = parameter.name;;) {
        int length = (int)strcspn(path, ".");
        struct short_text name = {""};
        text_append(name.text, sizeof name.text, "%.*s", length, path);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name.text);
        if (!field || field->quantifier_offset != 0 ||
            (field->type == PROTOBUF_C_TYPE_MESSAGE) != (path[length] == '.'))
            return FAIL(error, ERROR_INVALID, "The files in proto/ name the fields.",
                        "A parameter names no field of %s that has one value",
                        message->descriptor->short_name);
        void *member = (char *)message + field->offset;
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            return set_value(member, field->type, parameter.value) ||
                   FAIL(error, ERROR_INVALID,
                        "Give UTF-8, a whole number, or true or false, as its type asks.",
                        "The field %s cannot have that value", field->name);
        ProtobufCMessage **inner = (ProtobufCMessage **)member;
        message = *inner = *inner ? *inner : new_message(field->descriptor, pool, error);
        if (!message)
            return false;
        path += length + 1;
    }
}

/* The message points into the request. */
static ProtobufCMessage *read_query(const ProtobufCMessageDescriptor *type,
                                    const struct http_request *request, struct pool *pool,
                                    struct error *error)
{
    if (request->has_bad_query) {
        error_set(error, ERROR_INVALID, "Give each as NAME=VALUE, without NUL.",
                  "The query is malformed, or has more than %d parameters", MAX_HTTP_PARAMETERS);
        return NULL;
    }
    ProtobufCMessage *message = new_message(type, pool, error);
    for (size_t i = 0; message && i < request->parameter_count; i++)
        if (!set_field(message, request->parameters[i], pool, error))
            return NULL;
    return message;
}

static bool write_json(const ProtobufCMessage *response, struct http_reply *reply,
                       struct error *error)
{
    char *text = malloc(MAX_HTTP_REPLY_BYTES);
    if (!text)
        return FAIL_OUT_OF_MEMORY(error);
    json_t *report = report_of(response);
    size_t bytes = report ? json_dumpb(report, text, MAX_HTTP_REPLY_BYTES, JSON_COMPACT) : 0;
    json_decref(report);
    if (bytes == 0 || bytes > MAX_HTTP_REPLY_BYTES) {
        free(text);
        return FAIL(error, ERROR_INTERNAL, "Ask for it by gRPC.",
                    "The response cannot be written as JSON of at most %s",
                    text_bytes(MAX_HTTP_REPLY_BYTES).text);
    }
    *reply = (struct http_reply){HTTP_OK, "application/json", text, bytes, text};
    return true;
}

static bool make_call(struct calls *calls, const char *name, const struct http_request *request,
                      struct http_reply *reply, struct error *error)
{
    struct caller caller;
    const struct readable *readable = find_readable(name, error);
    if (!readable || !identify_caller(calls, request, &caller, error))
        return false;
    if (!http_client_reserve(request->client))
        return FAIL_FOR_NOW(error, "Try again soon, or give the daemon more with --host-memory.",
                            "The daemon has as many connections as its budget of %s allows",
                            text_bytes(calls->budget->ledger.host_limit).text);
    const struct method *method =
        dispatch_find_method(calls, grpc_slice_from_static_string(readable->path));
    struct pool pool = {.limit_bytes = UNPACKED_STREAM_BYTES};
    struct direct_answer answer = {readable->response_type, &pool, .error = error};
    const ProtobufCMessage *message = read_query(method->request_type, request, &pool, error);
    bool ok = message && call_directly(calls, method, caller, message, &answer) &&
              write_json(answer.response, reply, error);
    pool_clear(&pool);
    return ok;
}

static enum http_status status_of(enum error_code code)
{
    switch (code) {
    case ERROR_INVALID:
        return HTTP_BAD_REQUEST;
    case ERROR_UNAUTHENTICATED:
        return HTTP_UNAUTHORIZED;
    case ERROR_PERMISSION:
        return HTTP_FORBIDDEN;
    case ERROR_NOT_FOUND:
        return HTTP_NOT_FOUND;
    case ERROR_EXHAUSTED:
    case ERROR_UNAVAILABLE:
        return HTTP_UNAVAILABLE;
    default:
        return HTTP_INTERNAL_ERROR;
    }
}

struct http_reply page_call(struct calls *calls, const char *name,
                            const struct http_request *request)
{
    struct http_reply reply;
    struct error error;
    bool ok = make_call(calls, name, request, &reply, &error);
    count_call(calls->counters, ok ? NULL : &error);
    if (ok)
        return reply;
    char *text = NULL;
    int bytes = asprintf(&text, "%s. %s\n", error.statement, error.hint);
    return bytes < 0
               ? (struct http_reply){.body = NULL}
               : (struct http_reply){status_of(error.code), PLAIN_TEXT, text, (size_t)bytes, text};
}
