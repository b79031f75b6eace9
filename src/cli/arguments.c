#include "cli/arguments.h"

#include "base/flags.h"
#include "base/text.h"
#include "cli/output/show.h"

#include <stdlib.h>
#include <string.h>

#define MAX_WORDS 2
#define SHARED_FLAGS (~0u << FLAG_ADDRESS)

static bool parse_time(const char *text, uint64_t *milliseconds)
{
    return text_parse_milliseconds(text, milliseconds) && *milliseconds > 0;
}

static bool parse_lifetime(const char *text, uint64_t *milliseconds)
{
    return text_parse_lifetime(text, milliseconds) && *milliseconds > 0;
}

static bool parse_count(const char *text, uint64_t *count)
{
    return text_parse_count(text, count) && *count > 0 && *count <= UINT32_MAX;
}

static const struct {
    const char *name, *value, *help;
    bool (*parse)(const char *text, uint64_t *number);
} flags[FLAG_COUNT] = {
    [FLAG_USER] = {"user", "USER", "whose; naming another user needs an admin"},
    [FLAG_ADMIN] = {"admin", NULL, "the token makes its holder an admin"},
    [FLAG_LABEL] = {"label", "TEXT", "a note, such as the machine that it is for"},
    [FLAG_EXPIRES] = {"expires", "TIME", "how long it is good for; default: for ever",
                      parse_lifetime},
    [FLAG_RESUME] = {"resume", NULL, "let work back on instead"},
    [FLAG_DAYS] = {"days", "N", "count the last N days, in UTC; default: all", parse_count},
    [FLAG_YES] = {"yes", NULL, "do not ask"},
    [FLAG_ONCE] = {"once", NULL, "print one frame"},
    [FLAG_INTERVAL] = {"interval", "TIME", "between frames; default: 1s", parse_time},
    [FLAG_STATE] = {"state", "STATE", "list only those in this state, such as running"},
    [FLAG_TAG] = {"tag", "TAG", "list only those with this tag"},
    [FLAG_SORT] = {"sort", "KEY", "by a score with the best first, by a parameter, or by name"},
    [FLAG_ALL] = {"all", NULL, "show every epoch of a long history"},
    [FLAG_REASON] = {"reason", "TEXT", "why, for the owner to read"},
    [FLAG_FIT] = {"fit", NULL, "stop a program's fit instead; NAME is its digits in recurd top"},
    [FLAG_WITH] = {"with", "USERS", "their names, with commas between them"},
    [FLAG_EVERYONE] = {"everyone", NULL, "every user of the daemon"},
    [FLAG_VERSION] = {"version", "N", "that version", parse_count},
    [FLAG_ALL_VERSIONS] = {"all-versions", NULL, "every version"},
    [FLAG_JSON] = {"json", NULL, "print JSON"},
    [FLAG_ADDRESS] = {"address", "ADDRESS",
                      "unix:PATH or [tls://]HOST:PORT; default: RECURD_ADDRESS"},
    [FLAG_TOKEN_FILE] = {"token-file", "FILE", "holds your token; default: RECURD_TOKEN"},
    [FLAG_CA] = {"ca", "FILE", "the certificate to trust; default: RECURD_CA"},
    [FLAG_CERT] = {"cert", "FILE", "your own certificate; default: RECURD_CERT"},
    [FLAG_KEY] = {"key", "FILE", "its key; default: RECURD_KEY"},
    [FLAG_TIMEOUT] = {"timeout", "TIME", "how long to wait for an answer", parse_time},
};

static struct short_text spelling(enum flag flag)
{
    struct short_text result = {""};
    text_append(result.text, sizeof result.text, "--%s%s%s", flags[flag].name,
                flags[flag].value ? " " : "", flags[flag].value ? flags[flag].value : "");
    return result;
}

static void print_usage(FILE *stream, const char *command, const struct form *form)
{
    fprintf(stream, "Usage: recurd %s", command);
    if (form->word)
        fprintf(stream, " %s", form->word);
    if (form->operand)
        fprintf(stream, " %s", form->operand);
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++)
        if (form->flags & 1u << flag)
            fprintf(stream, " [%s]", spelling(flag).text);
    fputc('\n', stream);
}

static void print_help(const char *command, const struct form *forms)
{
    unsigned taken = SHARED_FLAGS;
    for (const struct form *form = forms; form->run; form++) {
        print_usage(stdout, command, form);
        printf("%s\n\n", form->description);
        taken |= form->flags;
    }
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++)
        if (taken & 1u << flag)
            printf("  %-18s %s\n", spelling(flag).text, flags[flag].help);
}

/* Two flags that no form lists. */
enum {
    FLAG_HELP = FLAG_COUNT,
    FLAG_TOKEN,
    ALL_FLAGS_COUNT,
};

struct parser {
    struct arguments *parsed;
    bool wants_help;
    size_t word_count;
    char *words[MAX_WORDS + 1];
};

static bool take_flag(void *owner, size_t flag, char *value, struct error *error)
{
    struct parser *parser = owner;
    if (flag == FLAG_TOKEN)
        return FAIL(error, ERROR_INVALID, "Use --token-file or RECURD_TOKEN.",
                    "Other users can read a command line");
    if (flag == FLAG_HELP) {
        parser->wants_help = true;
        return true;
    }
    parser->parsed->flags[flag] = value ? value : "true";
    return !flags[flag].parse || flags[flag].parse(value, &parser->parsed->numbers[flag]) ||
           FAIL(error, ERROR_INVALID,
                flags[flag].parse == parse_count
                    ? "Write a whole number above 0."
                    : "Write a time above 0 with its unit, such as 500ms, 30s, 5min, 12h or 90d.",
                "--%s cannot be \"%s\"", flags[flag].name, value);
}

static bool take_word(void *owner, char *word, struct error *error)
{
    (void)error;
    struct parser *parser = owner;
    if (parser->word_count <= MAX_WORDS)
        parser->words[parser->word_count++] = word;
    return true;
}

static bool read_arguments(struct parser *parser, int count, char **arguments, struct error *error)
{
    struct flag_spec specs[ALL_FLAGS_COUNT] = {
        [FLAG_HELP] = {.name = "help"},
        [FLAG_TOKEN] = {"token", .may_have_value = true},
    };
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++)
        specs[flag] = (struct flag_spec){flags[flag].name, .value = flags[flag].value};
    struct flag_group group = {specs, ALL_FLAGS_COUNT, take_flag, take_word, .owner = parser};
    return flags_parse(&group, "Add --help to see the flags.", count, arguments, error);
}

#define WRONG(...) (show_line(stderr, __VA_ARGS__), false)

static const struct form *find_form(const struct form *forms, const char *word)
{
    const struct form *plain = NULL;
    for (const struct form *form = forms; form->run; form++) {
        if (!form->word)
            plain = form;
        else if (word && strcmp(word, form->word) == 0)
            return form;
    }
    return plain;
}

/* `words` has room for one too many, and ends with NULL if it is not full. */
static bool match_form(struct arguments *parsed, const struct form *forms, char **words)
{
    const struct form *form = parsed->form = find_form(forms, words[0]);
    if (!form)
        return WRONG("Choose one of these.");
    words += form->word != NULL;
    parsed->operand = words[0];
    if (words[0] && (!form->operand || words[1]))
        return WRONG("There are too many arguments. Quote a name that has spaces.");
    /* An unset shell variable must not come to mean "all". */
    if (form->operand && (words[0] ? !*words[0] : form->operand[0] != '['))
        return WRONG("%s is missing or empty.", form->operand);
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++)
        if (parsed->flags[flag] && !((form->flags | SHARED_FLAGS) & 1u << flag))
            return WRONG("--%s does not apply here.", flags[flag].name);
    return true;
}

bool arguments_parse(struct arguments *parsed, const char *command, const struct form *forms,
                     int count, char **arguments, int *status)
{
    *parsed = (struct arguments){0};
    struct parser parser = {.parsed = parsed};
    struct error error;
    bool ok = read_arguments(&parser, count, arguments, &error);
    if (parser.wants_help) {
        print_help(command, forms);
        *status = EXIT_SUCCESS;
        return false;
    }
    if (!ok)
        show_line(stderr, "%s. %s", error.statement, error.hint);
    else if (match_form(parsed, forms, parser.words))
        return true;
    for (const struct form *form = forms; form->run; form++)
        print_usage(stderr, command, form);
    *status = EXIT_USAGE;
    return false;
}
