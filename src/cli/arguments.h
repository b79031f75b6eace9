/* The flags and forms of the subcommands that call a daemon. */
#ifndef RECURD_CLI_ARGUMENTS_H
#define RECURD_CLI_ARGUMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum flag {
    FLAG_USER,
    FLAG_ADMIN,
    FLAG_LABEL,
    FLAG_EXPIRES,
    FLAG_RESUME,
    FLAG_DAYS,
    FLAG_YES,
    FLAG_ONCE,
    FLAG_INTERVAL,
    FLAG_STATE,
    FLAG_TAG,
    FLAG_SORT,
    FLAG_ALL,
    FLAG_REASON,
    FLAG_FIT,
    FLAG_WITH,
    FLAG_EVERYONE,
    FLAG_VERSION,
    FLAG_ALL_VERSIONS,
    FLAG_JSON,
    /* Every form takes these. */
    FLAG_ADDRESS,
    FLAG_TOKEN_FILE,
    FLAG_CA,
    FLAG_CERT,
    FLAG_KEY,
    FLAG_TIMEOUT,
    FLAG_COUNT,
};

#define TAKES(name) (1u << FLAG_##name)

struct invocation;

/* One way to write a subcommand. */
struct form {
    const char *word;    /* that follows the subcommand's name and selects this form, or NULL */
    const char *operand; /* "NAME", "[NAME]" if it may be left out, or NULL */
    unsigned flags;
    unsigned timeout_seconds; /* by default; 0 for none */
    bool (*run)(struct invocation *invocation);
    const char *description;
};

struct arguments {
    const struct form *form;
    char *operand;                /* NULL if there is none, and never empty */
    char *flags[FLAG_COUNT];      /* NULL if absent, and never empty */
    uint64_t numbers[FLAG_COUNT]; /* a count, or a time in milliseconds; 0 if absent */
};

/* False if there is nothing to run: help or a complaint has been printed, and `status` is set.
 * `forms` ends with one of zeros. */
bool arguments_parse(struct arguments *parsed, const char *command, const struct form *forms,
                     int count, char **arguments, int *status);

#endif
