#include "base/flags.h"

#include "base/text.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

/* With "-", operands are returned in their places, as OPERAND. With ":", nothing is printed. */
#define SHORT_OPTIONS "-:h"
#define OPERAND 1
/* getopt_long returns this plus a flag's place among those of all the groups. */
#define FIRST_FLAG 256

struct parser {
    const struct flag_group *groups, *operand_taker;
    const char *hint;
    struct option *options; /* of all the groups, ending with zeros */
    int help;               /* the code of --help, or 0 */
};

static bool list_options(struct parser *parser)
{
    size_t count = 0;
    for (const struct flag_group *group = parser->groups; group; group = group->next)
        count += group->count;
    parser->options = calloc(count + 1, sizeof *parser->options);
    int place = 0;
    for (const struct flag_group *group = parser->groups; parser->options && group;
         group = group->next) {
        if (group->take_operand && !parser->operand_taker)
            parser->operand_taker = group;
        for (size_t i = 0; i < group->count; i++, place++) {
            const struct flag_spec *spec = &group->specs[i];
            int takes = spec->value ? required_argument : optional_argument;
            parser->options[place] = (struct option){spec->name, takes, NULL, FIRST_FLAG + place};
            if (strcmp(spec->name, "help") == 0)
                parser->help = FIRST_FLAG + place;
        }
    }
    return parser->options != NULL;
}

static bool take_flag(const struct parser *parser, size_t place, char *value, struct error *error)
{
    const struct flag_group *group = parser->groups;
    for (; place >= group->count; group = group->next)
        place -= group->count;
    const struct flag_spec *spec = &group->specs[place];
    if (!spec->value && value && !spec->may_have_value)
        return FAIL(error, ERROR_INVALID, parser->hint, "--%s takes no value", spec->name);
    if (!spec->value || (value && *value))
        return group->take_flag(group->owner, place, value, error);
    char hint[sizeof error->hint] = "";
    if (spec->form)
        text_append(hint, sizeof hint, "It takes %s.", spec->form);
    return FAIL(error, ERROR_INVALID, spec->form ? hint : parser->hint, "--%s lacks its %s",
                spec->name, spec->value);
}

static bool take_operand(const struct parser *parser, char *operand, struct error *error)
{
    const struct flag_group *group = parser->operand_taker;
    return group ? group->take_operand(group->owner, operand, error)
                 : FAIL(error, ERROR_INVALID, parser->hint,
                        "An argument is neither a flag nor a flag's value");
}

/* `code` is what getopt_long made of the argument `written`. */
static bool take(const struct parser *parser, int code, char *written, struct error *error)
{
    if (code == OPERAND)
        return take_operand(parser, written, error);
    if (parser->help && strcmp(written, "-h") == 0)
        return take_flag(parser, (size_t)(parser->help - FIRST_FLAG), NULL, error);
    bool lacks_value = code == ':';
    int place = (lacks_value ? optopt : code) - FIRST_FLAG;
    size_t length = strcspn(written, "=");
    const char *name = place >= 0 ? parser->options[place].name : NULL;
    /* getopt_long also matches the start of a name. */
    if (name && length == strlen("--") + strlen(name))
        return take_flag(parser, (size_t)place, lacks_value ? NULL : optarg, error);
    return FAIL(error, ERROR_INVALID,
                parser->operand_taker ? "If that is a name, put -- before it." : parser->hint,
                "There is no flag %.*s", (int)length, written);
}

/* `list` starts with a program's name, as getopt_long expects. */
static bool take_all(const struct parser *parser, int count, char **list, struct error *error)
{
    optind = 0; /* starts it afresh */
    int at = 1;
    for (bool has_flags = true; has_flags && at < count; at = optind) {
        int code = getopt_long(count, list, SHORT_OPTIONS, parser->options, NULL);
        has_flags = code != -1;
        if (has_flags && !take(parser, code, list[at], error))
            return false;
    }
    for (; at < count; at++)
        if (!take_operand(parser, list[at], error))
            return false;
    return true;
}

bool flags_parse(const struct flag_group *groups, const char *hint, int count, char **arguments,
                 struct error *error)
{
    struct parser parser = {groups, .hint = hint};
    char **list = (char **)calloc((size_t)count + 2, sizeof *list);
    bool ok = (list && list_options(&parser)) || FAIL_OUT_OF_MEMORY(error);
    if (ok) {
        list[0] = "recurd";
        memcpy((void *)(list + 1), (const void *)arguments, (size_t)count * sizeof *list);
        ok = take_all(&parser, count + 1, list, error);
    }
    free(parser.options);
    free((void *)list);
    return ok;
}
