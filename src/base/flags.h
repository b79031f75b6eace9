/* The one parser of command lines, on getopt_long. Flags and operands may come in any order, and
 * all that follows -- is an operand. A value is --name=VALUE or --name VALUE, and -h is --help.
 * A name must be written in full, so that adding a flag never changes what a script means. */
#ifndef RECURD_BASE_FLAGS_H
#define RECURD_BASE_FLAGS_H

#include "base/error.h"

#include <stddef.h>

#define EXIT_USAGE 2

struct flag_spec {
    const char *name;    /* without the dashes */
    const char *value;   /* completes "--name lacks its ..."; NULL for a switch */
    const char *form;    /* optional; completes "It takes ..." */
    bool may_have_value; /* for a switch: --name=VALUE is allowed too */
};

/* The flags of one owner, whose functions are called in the order of the command line. */
struct flag_group {
    const struct flag_spec *specs;
    size_t count;
    /* `flag` is a place in `specs`. `value` points into the arguments. It is NULL for a bare
     * switch, and for other flags never empty. */
    bool (*take_flag)(void *owner, size_t flag, char *value, struct error *error);
    /* Optional. The first group that has one gets every operand. */
    bool (*take_operand)(void *owner, char *operand, struct error *error);
    void *owner;
    const struct flag_group *next; /* further flags of the same command, or NULL */
};

/* `arguments` follow the command's name, and are not changed. `hint` is the remedy for a mistake
 * that has no better one. No error repeats a value or an operand, since it may be a secret.
 * getopt_long keeps its state in globals, so call this from one thread only. */
bool flags_parse(const struct flag_group *groups, const char *hint, int count, char **arguments,
                 struct error *error);

#endif
