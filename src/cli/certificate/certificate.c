/* Makes the files for TLS, and says what to do with them. It needs no daemon. */
#include "cli/certificate/certificate.h"

#include "base/directories.h"
#include "base/flags.h"
#include "cli/certificate/pem.h"
#include "server/config/token_list.h"
#include "server/storage/state_directory.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_HOSTS 64
#define MAX_HOST_BYTES 253
#define MAX_DAYS 36500
#define USUAL_DAYS 3650
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static const char usage[] =
    "Usage: recurd certificate [HOST...]       make the daemon's server.pem and server.key\n"
    "       recurd certificate --client NAME   make a user's, and add it to clients.pem\n"
    "       recurd certificate --revoke NAME   take a user's out of clients.pem\n\n"
    "HOST is a name or an address that clients will use. Default: those of this machine.\n"
    "--dir DIR   where the files go. Default: the current directory.\n"
    "--days N    how long the certificate lasts. Default: 3650.\n"
    "--force     replace files that are there.\n";
static const char usage_hint[] = "See recurd certificate --help.";

struct request {
    const char *directory, *client;
    uint64_t days;
    bool revokes, replaces, wants_help;
    size_t host_count;
    const char *hosts[MAX_HOSTS + 1];
    char host_text[MAX_HOSTS][MAX_HOST_BYTES + 1];
    char certificate[PATH_MAX], key[PATH_MAX], trusted[PATH_MAX];
};

static bool is_host(const char *text)
{
    struct in6_addr address;
    const char *labels = strncmp(text, "*.", 2) == 0 ? text + 2 : text;
    return inet_pton(AF_INET6, text, &address) == 1 ||
           (*labels && strlen(text) <= MAX_HOST_BYTES && !labels[strspn(labels, NAME_LETTERS)]);
}

static bool add_host(struct request *request, const char *host)
{
    for (size_t i = 0; i < request->host_count; i++)
        if (strcmp(request->hosts[i], host) == 0)
            return true;
    if (request->host_count == MAX_HOSTS || !is_host(host))
        return false;
    char *kept = request->host_text[request->host_count];
    request->hosts[request->host_count++] = kept;
    return text_copy(kept, sizeof *request->host_text, host);
}

/* A link-local address comes with its interface's name, and is passed over as no host. */
static void add_own_hosts(struct request *request)
{
    char name[NI_MAXHOST] = "";
    if (gethostname(name, sizeof name - 1) == 0)
        add_host(request, name);
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0)
        return;
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
        socklen_t length =
            family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        if ((family == AF_INET || family == AF_INET6) &&
            getnameinfo(at->ifa_addr, length, name, sizeof name, NULL, 0, NI_NUMERICHOST) == 0)
            add_host(request, name);
    }
    freeifaddrs(interfaces);
}

enum {
    FLAG_CLIENT,
    FLAG_REVOKE,
    FLAG_DIR,
    FLAG_DAYS,
    FLAG_FORCE,
    FLAG_HELP,
};

static bool take_flag(void *owner, size_t flag, char *value, struct error *error)
{
    struct request *request = owner;
    if (flag == FLAG_DAYS &&
        (!text_parse_count(value, &request->days) || request->days < 1 || request->days > MAX_DAYS))
        return FAIL(error, ERROR_INVALID, usage_hint,
                    "--days takes a number from 1 to %d, not \"%s\"", MAX_DAYS, value);
    if (flag == FLAG_CLIENT || flag == FLAG_REVOKE) {
        if (request->client)
            return FAIL(error, ERROR_INVALID, usage_hint, "Only one user can be named at a time");
        request->client = value;
    }
    if (flag == FLAG_DIR)
        request->directory = value;
    request->revokes |= flag == FLAG_REVOKE;
    request->replaces |= flag == FLAG_FORCE;
    request->wants_help |= flag == FLAG_HELP;
    return true;
}

static bool take_host(void *request, char *host, struct error *error)
{
    return add_host(request, host) ||
           FAIL(error, ERROR_INVALID, "Give up to 64 names or addresses, without a port.",
                "\"%s\" cannot be a host of the certificate", host);
}

static bool read_request(struct request *request, int count, char **arguments, struct error *error)
{
    static const struct flag_spec specs[] = {
        [FLAG_CLIENT] = {"client", .value = "NAME"},
        [FLAG_REVOKE] = {"revoke", .value = "NAME"},
        [FLAG_DIR] = {"dir", .value = "DIR"},
        [FLAG_DAYS] = {"days", .value = "N"},
        [FLAG_FORCE] = {.name = "force"},
        [FLAG_HELP] = {.name = "help"},
    };
    struct flag_group group = {specs, COUNT_OF(specs), take_flag, take_host, .owner = request};
    if (!flags_parse(&group, usage_hint, count, arguments, error))
        return false;
    const char *client = request->client;
    if (client && request->host_count > 0)
        return FAIL(error, ERROR_INVALID, usage_hint, "A user's certificate names no host");
    if (client)
        return token_may_belong_to(client) ||
               FAIL(error, ERROR_INVALID, TOKEN_USER_HINT, "\"%s\" is not a user's name", client);
    if (request->host_count == 0)
        add_own_hosts(request);
    /* For health checks on this machine, and for tunnels. */
    add_host(request, "localhost");
    add_host(request, "127.0.0.1");
    add_host(request, "::1");
    return true;
}

static bool choose_paths(struct request *request, struct error *error)
{
    if (!request->revokes && !make_directories(request->directory, error))
        return false;
    char directory[PATH_MAX], stem[PATH_MAX] = "";
    return (realpath(request->directory, directory) &&
            text_append(stem, sizeof stem, "%s/%s%s", directory,
                        request->client ? "client-" : "server",
                        request->client ? request->client : "") &&
            text_append(request->certificate, PATH_MAX, "%s.pem", stem) &&
            text_append(request->key, PATH_MAX, "%s.key", stem) &&
            text_append(request->trusted, PATH_MAX, "%s/clients.pem", directory)) ||
           FAIL(error, ERROR_PRECONDITION, "Choose another --dir.",
                "Cannot use the directory \"%s\"", request->directory);
}

static bool is_free(const char *path, struct error *error)
{
    struct stat status;
    return lstat(path, &status) != 0 ||
           FAIL(error, ERROR_EXISTS, "Add --force to replace it, or choose another --dir.",
                "%s already exists", path);
}

static bool make(const struct request *request, struct error *error)
{
    if (!request->replaces &&
        (!is_free(request->certificate, error) || !is_free(request->key, error)))
        return false;
    char name[MAX_TOKEN_USER_BYTES + 1] = "";
    text_append(name, sizeof name, "%s%s", request->client ? "" : "recurd on ",
                request->client ? request->client : request->hosts[0]);
    struct credential made;
    bool ok =
        credential_make(&made, name, request->client ? NULL : request->hosts, (int)request->days,
                        error) &&
        credential_save(&made, request->certificate, request->key, error) &&
        (!request->client || trusted_replace(request->trusted, name, made.certificate, error));
    credential_free(&made);
    return ok;
}

static void print_server_steps(const struct request *request)
{
    printf("Made a certificate that lasts %d days, for:", (int)request->days);
    for (size_t i = 0; i < request->host_count; i++)
        printf(" %s", request->hosts[i]);
    const char *host = request->hosts[0];
    bool needs_brackets = strchr(host, ':');
    printf("\n\n1. Put this in the daemon's --config file, and start it:\n"
           "     listen = 0.0.0.0:7878\n     tls-cert = \"%s\"\n     tls-key = \"%s\"\n"
           "2. Make each user a token with recurd token create, and send it with server.pem.\n"
           "   server.key stays on this machine.\n"
           "3. They begin a notebook with:\n"
           "     recurd.connect(\"%s%s%s:7878\", token=\"...\", ca=\"server.pem\")\n",
           request->certificate, request->key, needs_brackets ? "[" : "", host,
           needs_brackets ? "]" : "");
}

static void print_client_steps(const struct request *request)
{
    printf("Made a certificate that lasts %d days, for the user %s.\n\n"
           "1. Put this in the daemon's --config file, and send the daemon SIGHUP:\n"
           "     tls-client-ca = \"%s\"\n"
           "   Users still need tokens; with auth = none, the certificate names its user.\n"
           "2. Send the user these, and delete the key here:\n     %s\n     %s\n"
           "3. They add to recurd.connect:\n"
           "     cert=\"client-%s.pem\", key=\"client-%s.key\"\n",
           (int)request->days, request->client, request->trusted, request->certificate,
           request->key, request->client, request->client);
}

int certificate_main(int count, char **arguments)
{
    static struct request request = {.directory = ".", .days = USUAL_DAYS};
    struct error error;
    bool is_understood = read_request(&request, count, arguments, &error);
    if (is_understood && request.wants_help)
        return fputs(usage, stdout) < 0;
    if (!is_understood || !choose_paths(&request, &error) ||
        !(request.revokes ? trusted_replace(request.trusted, request.client, NULL, &error)
                          : make(&request, &error))) {
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
        return is_understood ? EXIT_FAILURE : EXIT_USAGE;
    }
    if (request.revokes)
        printf("%s is out of %s. Send the daemon SIGHUP.\n", request.client, request.trusted);
    else if (request.client)
        print_client_steps(&request);
    else
        print_server_steps(&request);
    return EXIT_SUCCESS;
}
