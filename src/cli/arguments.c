#include "cli/arguments.h"

#include "base/text.h"
#include "cli/show.h"

#include <stdlib.h>
#include <string.h>

#define WRONG_USAGE 2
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
    [FLAG_USER] = {"--user", "USER", "whose; naming another user needs an admin"},
    [FLAG_ADMIN] = {"--admin", NULL, "the token makes its holder an admin"},
    [FLAG_LABEL] = {"--label", "TEXT", "a note, such as the machine that it is for"},
    [FLAG_EXPIRES] = {"--expires", "TIME", "how long it is good for; default: for ever",
                      parse_lifetime},
    [FLAG_RESUME] = {"--resume", NULL, "let work back on instead"},
    [FLAG_DAYS] = {"--days", "N", "count the last N days, in UTC; default: all", parse_count},
    [FLAG_YES] = {"--yes", NULL, "do not ask"},
    [FLAG_ONCE] = {"--once", NULL, "print one frame"},
    [FLAG_INTERVAL] = {"--interval", "TIME", "between frames; default: 1s", parse_time},
    [FLAG_JSON] = {"--json", NULL, "print JSON"},
    [FLAG_ADDRESS] = {"--address", "ADDRESS",
                      "unix:PATH or [tls://]HOST:PORT; default: RECURD_ADDRESS"},
    [FLAG_TOKEN_FILE] = {"--token-file", "FILE", "holds your token; default: RECURD_TOKEN"},
    [FLAG_CA] = {"--ca", "FILE", "the certificate to trust; default: RECURD_CA"},
    [FLAG_CERT] = {"--cert", "FILE", "your own certificate; default: RECURD_CERT"},
    [FLAG_KEY] = {"--key", "FILE", "its key; default: RECURD_KEY"},
    [FLAG_TIMEOUT] = {"--timeout", "TIME", "how long to wait for an answer", parse_time},
};

static struct short_text spelling(enum flag flag)
{
    struct short_text result = {""};
    text_append(result.text, sizeof result.text, "%s%s%s", flags[flag].name,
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

#define WRONG(...) (show_line(stderr, __VA_ARGS__), false)

/* Moves `at` on to the flag's value, if that is an argument of its own. The value of an unknown
 * flag is not repeated, since it may be a secret. */
static bool read_flag(struct arguments *parsed, char ***at)
{
    char *text = **at;
    int length = (int)strcspn(text, "=");
    enum flag flag = 0;
    while (flag < FLAG_COUNT &&
           (strncmp(flags[flag].name, text, length) != 0 || flags[flag].name[length] != '\0'))
        flag++;
    if (length == sizeof "--token" - 1 && strncmp(text, "--token", length) == 0)
        return WRONG("Other users can read a command line. Use --token-file or RECURD_TOKEN.");
    if (flag == FLAG_COUNT)
        return WRONG("There is no flag %.*s. If that is a name, put -- before it.", length, text);
    if (!flags[flag].value) {
        parsed->flags[flag] = text;
        return !text[length] || WRONG("%s takes no value.", flags[flag].name);
    }
    char *value = parsed->flags[flag] = text[length] ? text + length + 1 : *++*at;
    if (!value || !*value)
        return WRONG("%s lacks its %s.", flags[flag].name, flags[flag].value);
    if (!flags[flag].parse || flags[flag].parse(value, &parsed->numbers[flag]))
        return true;
    return WRONG("%s cannot be \"%s\". Write %s.", flags[flag].name, value,
                 flags[flag].parse == parse_count
                     ? "a whole number above 0"
                     : "a time above 0 with its unit, such as 500ms, 30s, 5min, 12h or 90d");
}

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
            return WRONG("%s does not apply here.", flags[flag].name);
    return true;
}

bool arguments_parse(struct arguments *parsed, const char *command, const struct form *forms,
                     int count, char **arguments, int *status)
{
    *parsed = (struct arguments){0};
    char *words[MAX_WORDS + 1] = {0};
    size_t word_count = 0;
    bool ok = true, flags_ended = false;
    for (char **at = arguments; ok && at < arguments + count; at++) {
        if (flags_ended || **at != '-') {
            if (word_count <= MAX_WORDS)
                words[word_count++] = *at;
        } else if (strcmp(*at, "--help") == 0 || strcmp(*at, "-h") == 0) {
            print_help(command, forms);
            *status = EXIT_SUCCESS;
            return false;
        } else if (strcmp(*at, "--") == 0) {
            flags_ended = true;
        } else {
            ok = read_flag(parsed, &at);
        }
    }
    if (ok && match_form(parsed, forms, words))
        return true;
    for (const struct form *form = forms; form->run; form++)
        print_usage(stderr, command, form);
    *status = WRONG_USAGE;
    return false;
}
