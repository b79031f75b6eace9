/* Making and closing a connection. */
#include "base/text.h"
#include "base/util.h"
#include "c/credentials.h"
#include "c/kept_links.h"

#include <stdlib.h>
#include <string.h>

const char *recurd_version(void)
{
    return RECURD_VERSION;
}

static bool is_set(const char *text)
{
    return text && *text;
}

static void default_to(const char **text, const char *variable)
{
    if (!is_set(*text))
        *text = secure_getenv(variable);
    if (!is_set(*text))
        *text = NULL;
}

/* An older program gives fewer bytes. A newer one may give more, if it leaves them zero. */
static bool read_options(struct recurd_options *options, const void *given, size_t bytes,
                         struct recurd_error **error)
{
    *options = (struct recurd_options){0};
    if (given)
        memcpy(options, given, LESSER(bytes, sizeof *options));
    for (size_t i = sizeof *options; given && i < bytes; i++)
        if (((const char *)given)[i])
            return REFUSE(error, RECURD_UNIMPLEMENTED, "Install a later librecurd.",
                          "The program sets an option that librecurd " RECURD_VERSION " lacks");
    default_to(&options->address, "RECURD_ADDRESS");
    return (options->connect_seconds >= 0 && options->timeout_seconds >= 0) ||
           REFUSE(error, RECURD_INVALID_ARGUMENT, "Give 0 or more seconds.",
                  "connect_seconds or timeout_seconds is negative, or not a number");
}

/* RECURD_TOKEN belongs to RECURD_ADDRESS, if that is set. A daemon that was found on this machine
 * knows its users by their uids. */
static const char *choose_token(const struct address *address, const struct recurd_options *options)
{
    if (is_set(options->token) || !options->address)
        return options->token;
    const char *its_address = secure_getenv("RECURD_ADDRESS");
    bool is_for_it = !is_set(its_address) || address_is(address, its_address);
    return is_for_it ? secure_getenv("RECURD_TOKEN") : NULL;
}

static bool take_token(struct recurd_connection *connection, const struct recurd_options *options,
                       struct recurd_error **error)
{
    const char *token = choose_token(&connection->address, options);
    if (!is_set(token))
        return true;
    bool ok = text_append(connection->authorization, sizeof connection->authorization, "Bearer %s",
                          token);
    for (; *token; token++)
        ok &= *token > ' ' && *token <= '~';
    return ok ||
           REFUSE(error, RECURD_INVALID_ARGUMENT, "Copy it again, without spaces or line breaks.",
                  "The token is too long, or holds a character that no token has");
}

static bool choose_tls(struct recurd_connection *connection, struct recurd_options *options,
                       struct recurd_error **error)
{
    const struct address *address = &connection->address;
    bool is_plain = address->is_unix || address->is_insecure;
    if (!is_plain) {
        default_to(&options->ca_file, "RECURD_CA");
        default_to(&options->cert_file, "RECURD_CERT");
        default_to(&options->key_file, "RECURD_KEY");
    }
    connection->uses_tls = address->asks_for_tls || is_set(options->ca_file) ||
                           is_set(options->cert_file) || is_set(options->key_file);
    return !(connection->uses_tls && is_plain) ||
           REFUSE(error, RECURD_INVALID_ARGUMENT,
                  "Name a HOST:PORT, or leave the certificates out.", "%s is %s, which has no TLS",
                  address->text, address->is_unix ? "a unix socket" : "an insecure address");
}

static bool open_channel(struct recurd_connection *connection, const struct recurd_options *options,
                         struct recurd_error **error)
{
    const struct address *address = &connection->address;
    grpc_channel_credentials *credentials =
        credentials_create(options, connection->uses_tls, error);
    if (!credentials)
        return false;
#define SETTING(name, number) {GRPC_ARG_INTEGER, name, .value.integer = (number)}
    grpc_arg settings[] = {
        SETTING("grpc.enable_http_proxy", !address->is_local),
        SETTING("grpc.use_local_subchannel_pool", 1),
        /* gRPC's own back-off grows to two minutes, long after a daemon is back. */
        SETTING("grpc.initial_reconnect_backoff_ms", 100),
        SETTING("grpc.max_reconnect_backoff_ms", 1000),
        /* Without pings, a call would wait for ever on a machine that has lost power. */
        SETTING("grpc.keepalive_time_ms", 30000),
        SETTING("grpc.keepalive_timeout_ms", 20000),
        SETTING("grpc.http2.max_pings_without_data", 0),
        /* The daemon has room for only so many connections. The next call makes a new one. */
        SETTING("grpc.client_idle_timeout_ms", 2000),
        {GRPC_ARG_STRING, GRPC_ARG_PRIMARY_USER_AGENT_STRING,
         .value.string = "recurd-c/" RECURD_VERSION},
    };
    connection->channel = grpc_channel_create(address->target, credentials,
                                              &(grpc_channel_args){COUNT_OF(settings), settings});
    grpc_channel_credentials_release(credentials);
    return true;
}

static bool allow_links(struct recurd_connection *connection, struct recurd_error **error)
{
    const char *setting = secure_getenv("RECURD_SHARED_MEMORY");
    if (!connection->address.is_unix || (setting && strcmp(setting, "0") == 0))
        return true;
    connection->links = kept_links_new();
    return connection->links || REFUSE_OUT_OF_MEMORY(error);
}

struct recurd_connection *recurd_connect_as(const ProtobufCServiceDescriptor *service,
                                            const struct recurd_options *given,
                                            size_t options_bytes, struct recurd_error **error)
{
    struct recurd_options options;
    if (!read_options(&options, given, options_bytes, error))
        return NULL;
    struct recurd_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        failure_give(error, failure_out_of_memory());
        return NULL;
    }
    *connection = (struct recurd_connection){.service = service,
                                             .connect_seconds = options.connect_seconds,
                                             .timeout_seconds = options.timeout_seconds,
                                             .keep_waiting = options.keep_waiting,
                                             .context = options.context};
    grpc_init();
    if (address_choose(&connection->address, options.address, error) &&
        take_token(connection, &options, error) && choose_tls(connection, &options, error) &&
        open_channel(connection, &options, error) && allow_links(connection, error))
        return connection;
    recurd_close(connection);
    return NULL;
}

const char *recurd_address(const struct recurd_connection *connection)
{
    return connection->address.text;
}

void recurd_close(struct recurd_connection *connection)
{
    if (!connection)
        return;
    kept_links_free(connection->links);
    if (connection->channel)
        grpc_channel_destroy(connection->channel);
    explicit_bzero(connection, sizeof *connection);
    free(connection);
    grpc_shutdown();
}
