#include "server/config/config_file.h"

#include "base/text.h"
#include "base/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_BYTES (256 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACES " \t"

static char *trim(char *text)
{
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, SPACES);
}

static bool is_quote(char character)
{
    return character == '"' || character == '\'';
}

/* A comment or a quotation starts only where a word does: "run#2" and "it's" are plain. */
static void cut_comment(char *line)
{
    for (char *at = line; *at; at++) {
        if ((*at == '#' || *at == ';') && (at == line || strchr(SPACES "\"']", at[-1]))) {
            *at = '\0';
            return;
        }
        if (is_quote(*at) && at > line && strchr(SPACES "=:,", at[-1]) && strchr(at + 1, *at))
            at = strchr(at + 1, *at);
    }
}

char *config_next_item(char **rest, bool at_commas, struct error *error)
{
    char *item = *rest + strspn(*rest, SPACES);
    char *closing = is_quote(*item) ? strchr(item + 1, *item) : NULL;
    *rest = at_commas ? strchr(closing ? closing : item, ',') : NULL;
    if (*rest)
        *(*rest)++ = '\0';
    item = trim(item);
    if (closing && closing[1] == '\0') {
        *closing = '\0';
        return item + 1;
    }
    /* A word processor's quotes would otherwise become part of a path or a name. */
    if (!is_quote(*item) && strncmp(item, "“", 3) != 0 && strncmp(item, "‘", 3) != 0)
        return item;
    error_set(error, ERROR_INVALID, "Put a pair of straight quotes around all of it, or none.",
              "The quotes in %s cannot be read", item);
    return NULL;
}

/* Text copied from a web page has them. */
static void replace_no_break_spaces(char *line)
{
    for (char *at; (at = strstr(line, "\xc2\xa0"));) {
        memmove(at, at + 1, strlen(at));
        *at = ' ';
    }
}

static bool read_line(char *line, const struct config_reader *reader, void *owner,
                      struct error *error)
{
    if (strncmp(line, BYTE_ORDER_MARK, 3) == 0)
        line += 3;
    replace_no_break_spaces(line);
    cut_comment(line);
    line = trim(line);
    size_t length = strlen(line);
    if (length == 0)
        return true;
    if (line[0] == '[' && line[length - 1] == ']') {
        line[length - 1] = '\0';
        return reader->section(owner, trim(line + 1), error);
    }
    char *name_end = line + strcspn(line, SPACES "=:");
    if (name_end == line || line[0] == '[')
        return reader->other(owner, line, error);
    char *value = *name_end ? name_end + strspn(name_end, SPACES) : NULL;
    if (value && (*value == '=' || *value == ':'))
        value++;
    *name_end = '\0';
    return reader->entry(owner, line, value, error);
}

static bool read_text(const char *path, const char *hint, char *text, struct error *error)
{
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    bool ok = (file && !ferror(file)) ||
              FAIL(error, ERROR_PRECONDITION, hint, "Cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    if (ok && length > MAX_FILE_BYTES)
        return FAIL(error, ERROR_INVALID, hint, "%s is larger than %s", path,
                    text_bytes(MAX_FILE_BYTES).text);
    text[length] = '\0';
    return ok &&
           (strlen(text) == length || FAIL(error, ERROR_INVALID, "Save it as UTF-8.",
                                           "%s has zero bytes in it, as UTF-16 text does", path));
}

bool config_read(const char *path, const struct config_reader *reader, void *owner,
                 struct error *error)
{
    char *text = malloc(MAX_FILE_BYTES + 2);
    if (!text)
        return FAIL_OUT_OF_MEMORY(error);
    bool ok = read_text(path, reader->file_hint, text, error);
    char *line = text;
    for (int number = 1; ok && *line; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
        *end = '\0';
        ok = read_line(line, reader, owner, error);
        if (!ok)
            error_prefix(error, "%s, line %d", path, number);
        line = next;
    }
    free(text);
    return ok;
}
