#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LARGEST_QUANTITY 1e18

bool text_copy(char *to, size_t capacity, const char *from)
{
    to[0] = '\0';
    return text_append(to, capacity, "%s", from);
}

bool text_append(char *to, size_t capacity, const char *format, ...)
{
    size_t used = strlen(to);
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(to + used, capacity - used, format, arguments);
    va_end(arguments);
    return length >= 0 && (size_t)length < capacity - used;
}

/* The length of the printable character at `at`, or 0. */
static size_t printable_length(const unsigned char *at)
{
    if (at[0] < 0x80)
        return at[0] >= 0x20 && at[0] != 0x7f;
    if (at[0] < 0xc2 || at[0] > 0xf4)
        return 0;
    size_t length = at[0] < 0xe0 ? 2 : (at[0] < 0xf0 ? 3 : 4);
    uint32_t point = at[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3fu);
    }
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= least[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

bool text_is_utf8(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    for (size_t length; *at; at += length) {
        bool is_later_control = at[0] == 0xc2 && (at[1] & 0xe0) == 0x80;
        length = at[0] < 0x80 ? 1 : is_later_control ? 2 : printable_length(at);
        if (length == 0)
            return false;
    }
    return true;
}

bool text_is_printable(const char *text)
{
    for (size_t length; *text; text += length) {
        length = printable_length((const unsigned char *)text);
        if (length == 0)
            return false;
    }
    return true;
}

void text_make_printable(char *text)
{
    while (*text) {
        size_t length = printable_length((const unsigned char *)text);
        if (length == 0)
            *text = '?';
        text += length ? length : 1;
    }
}

struct short_text text_bytes(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

/* Returns what follows a plain decimal number, or NULL. */
static const char *parse_amount(const char *text, double *amount)
{
    text += strspn(text, " \t");
    char *end;
    *amount = strtod(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return NULL;
    return end + strspn(end, " \t");
}

static bool store_quantity(double quantity, uint64_t *result)
{
    if (quantity > LARGEST_QUANTITY)
        return false;
    *result = (uint64_t)quantity;
    return true;
}

bool text_parse_bytes(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "kmgt";
    double amount;
    const char *unit = parse_amount(text, &amount);
    if (!unit)
        return false;
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        amount *= (double)(UINT64_C(1024) << 10 * (prefix - prefixes));
        unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
    }
    return (*unit == '\0' || strcasecmp(unit, "b") == 0) && store_quantity(amount, bytes);
}

bool text_parse_milliseconds(const char *text, uint64_t *milliseconds)
{
    static const struct {
        const char *name;
        double milliseconds;
    } units[] = {{"ms", 1}, {"s", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 36e5}, {"d", 864e5}};
    double amount;
    const char *unit = parse_amount(text, &amount);
    if (unit && strcmp(unit, "M") == 0)
        return false;
    for (size_t i = 0; unit && i < sizeof units / sizeof *units; i++)
        if (strcasecmp(unit, units[i].name) == 0)
            return store_quantity(amount * units[i].milliseconds, milliseconds);
    return false;
}

bool text_parse_lifetime(const char *text, uint64_t *milliseconds)
{
    return text_parse_milliseconds(text, milliseconds) && text[strlen(text) - 1] != 'm';
}

bool text_parse_count(const char *text, uint64_t *count)
{
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 19 || text[digits] != '\0')
        return false;
    *count = strtoull(text, NULL, 10);
    return true;
}
