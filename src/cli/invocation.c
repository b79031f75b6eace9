#include "cli/invocation.h"

#include "base/permissions.h"
#include "cli/message_merge.h"
#include "cli/output/report.h"
#include "cli/output/show.h"
#include "server/transport/grpc_workarounds.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TOKEN_FILE_BYTES 1024

static bool read_token(const char *path, char token[MAX_TOKEN_FILE_BYTES + 1])
{
    struct error flaw;
    if (!permissions_check_file(path, &flaw)) {
        show_line(stderr, "%s. %s", flaw.statement, flaw.hint);
        return false;
    }
    FILE *file = fopen(path, "re");
    size_t bytes = file ? fread(token, 1, MAX_TOKEN_FILE_BYTES, file) : 0;
    bool ok = file && !ferror(file);
    /* The path is not repeated, since it may be the token itself. */
    if (!ok)
        show_line(stderr, "Cannot read the --token-file: %m. Name a file that holds your token.");
    if (file)
        fclose(file);
    while (bytes > 0 && isspace((unsigned char)token[bytes - 1]))
        bytes--;
    token[bytes] = '\0';
    if (ok && *token && strlen(token) == bytes && bytes < MAX_TOKEN_FILE_BYTES)
        return true;
    if (ok)
        show_line(stderr, "%s holds no token. Put in it what \"recurd token create\" printed.",
                  path);
    return false;
}

static bool keep_waiting(const char *reason, void *context)
{
    struct invocation *invocation = context;
    if (invocation->keep_waiting)
        return invocation->keep_waiting(invocation->context);
    if (reason && !invocation->said_why_waiting)
        show_line(stderr, "Waiting for other work to end. %s.", reason);
    invocation->said_why_waiting |= reason != NULL;
    return true;
}

static bool connect_to_daemon(struct invocation *invocation)
{
    const struct arguments *arguments = &invocation->arguments;
    char token[MAX_TOKEN_FILE_BYTES + 1] = "";
    if (arguments->flags[FLAG_TOKEN_FILE] && !read_token(arguments->flags[FLAG_TOKEN_FILE], token))
        return false;
    struct recurd_options options = {
        .address = arguments->flags[FLAG_ADDRESS],
        .token = token,
        .ca_file = arguments->flags[FLAG_CA],
        .cert_file = arguments->flags[FLAG_CERT],
        .key_file = arguments->flags[FLAG_KEY],
        .timeout_seconds = arguments->flags[FLAG_TIMEOUT]
                               ? (double)arguments->numbers[FLAG_TIMEOUT] / 1e3
                               : arguments->form->timeout_seconds,
        .keep_waiting = keep_waiting,
        .context = invocation,
    };
    /* What gRPC would log is in our errors, and would be written over `top`. */
    workaround_silence_log();
    invocation->connection = recurd_connect(&options, &invocation->error);
    return invocation->connection != NULL;
}

int invoke(const char *command, const struct form *forms, int count, char **arguments)
{
    struct invocation invocation = {0};
    int status;
    if (!arguments_parse(&invocation.arguments, command, forms, count, arguments, &status))
        return status;
    bool ok = connect_to_daemon(&invocation) && invocation.arguments.form->run(&invocation);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        /* A reader that has had enough, such as head, needs no complaint. */
        if (errno != EPIPE)
            show_line(stderr, "Cannot write to standard output: %m.");
        ok = false;
    }
    if (invocation.error)
        show_line(stderr, "%s. %s", invocation.error->cause, invocation.error->remedy);
    recurd_error_free(invocation.error);
    recurd_close(invocation.connection);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

void *call_daemon(struct invocation *invocation, const ProtobufCMessage *request)
{
    return recurd_call(invocation->connection, request, &invocation->error);
}

void *call_for_all_pages(struct invocation *invocation, const ProtobufCMessage *request,
                         uint64_t *page)
{
    struct message_merge merge = {0};
    bool ok;
    do {
        ProtobufCMessage *response = call_daemon(invocation, request);
        ok = response != NULL;
        if (ok) {
            const ProtobufCFieldDescriptor *field =
                protobuf_c_message_descriptor_get_field_by_name(response->descriptor, "next_page");
            uint64_t *next = (uint64_t *)((char *)response + field->offset);
            *page = *next;
            *next = 0;
            ok = message_merge_add(&merge, response);
        }
        recurd_free(response);
    } while (ok && *page != 0);
    return message_merge_finish(&merge, ok);
}

bool print_response(const struct invocation *invocation, void *response,
                    bool (*print)(const struct arguments *arguments, const void *response))
{
    bool ok = response &&
              (invocation->arguments.flags[FLAG_JSON] ? report_print(report_of(response))
                                                      : print(&invocation->arguments, response));
    recurd_free(response);
    return ok;
}
