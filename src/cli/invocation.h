/* One run of a subcommand: its arguments, its connection and its first error. */
#ifndef RECURD_CLI_INVOCATION_H
#define RECURD_CLI_INVOCATION_H

#include "cli/arguments.h"

#include <recurd/client.h>

/* For a call that only reads, or is answered at once. */
#define USUAL_TIMEOUT_SECONDS 20

struct invocation {
    struct arguments arguments;
    struct recurd_connection *connection;
    struct recurd_error *error; /* printed and freed when the form has run */
    /* If set, it is called while a call is under way, in place of the notice that one waits. */
    bool (*keep_waiting)(void *context);
    void *context;
    bool said_why_waiting;
};

/* Parses, connects and runs a form. Returns the exit status. */
int invoke(const char *command, const struct form *forms, int count, char **arguments);

/* As recurd_call. */
void *call_daemon(struct invocation *invocation, const ProtobufCMessage *request);
/* Every page of a listing, as one response. `page` is the request's field. */
void *call_for_all_pages(struct invocation *invocation, const ProtobufCMessage *request,
                         uint64_t *page);

/* Prints a response as JSON if that was asked for, or else with `print`, and frees it. False if it
 * is NULL, or could not be printed. */
bool print_response(const struct invocation *invocation, void *response,
                    bool (*print)(const struct arguments *arguments, const void *response));

#endif
