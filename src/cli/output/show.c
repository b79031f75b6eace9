#include "cli/output/show.h"

#include "base/util.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <string.h>
#include <wchar.h>

#define LATEST_SECONDS 1e12

/* The C library gives these a width of 0, though they reorder text, hide it or end its line. */
static const struct {
    wchar_t first, last;
} deceptive[] = {
    {0x00ad, 0x00ad}, {0x061c, 0x061c}, {0x180e, 0x180e}, {0x200b, 0x200f},   {0x2028, 0x202e},
    {0x2060, 0x206f}, {0xfeff, 0xfeff}, {0xfff9, 0xfffb}, {0xe0000, 0xe007f},
};

struct character {
    size_t bytes;
    wchar_t point; /* -1 for a byte that is not UTF-8 */
    int width;     /* -1 unless it can be shown as it is */
};

/* Names are UTF-8 whatever the user's locale. With no such locale, all but ASCII is escaped. */
static locale_t utf8_locale(void)
{
    static const char *const names[] = {"C.UTF-8", "en_US.UTF-8", "C"};
    static locale_t locale;
    for (size_t i = 0; !locale && i < COUNT_OF(names); i++)
        locale = newlocale(LC_CTYPE_MASK, names[i], NULL);
    return locale;
}

static struct character character_at(const char *text)
{
    int earlier_failure = errno;
    locale_t usual = uselocale(utf8_locale());
    struct character character;
    character.bytes = mbrtowc(&character.point, text, strnlen(text, 4), &(mbstate_t){0});
    if (character.bytes > 4 || character.point > 0x10ffff)
        character = (struct character){1, -1, -1};
    else
        character.width = wcwidth(character.point);
    uselocale(usual);
    errno = earlier_failure;
    for (size_t i = 0; i < COUNT_OF(deceptive); i++)
        if (character.point >= deceptive[i].first && character.point <= deceptive[i].last)
            character.width = -1;
    return character;
}

/* Writes at most four bytes for each of the character's, and returns how many. */
static int escape(char *to, const char *from, struct character character)
{
    static const char plain[] = "\\\n\r\t", letters[] = "\\nrt";
    const char *known = strchr(plain, *from);
    if (known)
        return sprintf(to, "\\%c", letters[known - plain]);
    if (character.width >= 0)
        return sprintf(to, "%.*s", (int)character.bytes, from);
    if (character.point < 0x80)
        return sprintf(to, "\\x%02x", (unsigned char)*from);
    return sprintf(to, character.point > 0xffff ? "\\U%08x" : "\\u%04x", (unsigned)character.point);
}

void show_format(struct shown *shown, const char *format, va_list arguments)
{
    char text[MAX_UNESCAPED_BYTES], *to = shown->text;
    vsnprintf(text, sizeof text, format, arguments);
    *to = '\0';
    for (const char *from = text; *from;) {
        struct character character = character_at(from);
        to += escape(to, from, character);
        from += character.bytes;
    }
}

void show_line(FILE *stream, const char *format, ...)
{
    struct shown shown;
    va_list arguments;
    va_start(arguments, format);
    show_format(&shown, format, arguments);
    va_end(arguments);
    fprintf(stream, "%s\n", shown.text);
}

bool show_out_of_memory(void)
{
    fputs("The system refused recurd an allocation. Free some memory and try again.\n", stderr);
    return false;
}

/* The longest start of the text that has at most `*width` columns: its bytes, and its width. */
static size_t measure(const char *text, size_t *width)
{
    size_t bytes = 0, used = 0;
    while (text[bytes]) {
        struct character character = character_at(text + bytes);
        size_t columns = character.width < 0 ? 1 : character.width;
        if (used + columns > *width)
            break;
        used += columns;
        bytes += character.bytes;
    }
    *width = used;
    return bytes;
}

size_t show_width(const char *text)
{
    size_t width = SIZE_MAX;
    measure(text, &width);
    return width;
}

size_t show_clipped(FILE *stream, const char *text, size_t width)
{
    bool is_cut = width > 0 && show_width(text) > width;
    width -= is_cut;
    fprintf(stream, "%.*s%s", (int)measure(text, &width), text, is_cut ? "…" : "");
    return width + is_cut;
}

struct short_text show_date(double seconds)
{
    struct short_text result = {"-"};
    struct tm parts;
    if (seconds > 0 && seconds < LATEST_SECONDS && localtime_r(&(time_t){(time_t)seconds}, &parts))
        strftime(result.text, sizeof result.text, "%Y-%m-%d %H:%M", &parts);
    return result;
}

struct short_text show_duration(double seconds)
{
    struct short_text result = {""};
    long whole = seconds >= 0 && seconds < LATEST_SECONDS ? lround(seconds) : 0;
    if (whole < 60)
        text_append(result.text, sizeof result.text, "%.1fs", seconds);
    else if (whole < 3600)
        text_append(result.text, sizeof result.text, "%ldm%02lds", whole / 60, whole % 60);
    else
        text_append(result.text, sizeof result.text, "%ldh%02ldm", whole / 3600, whole / 60 % 60);
    return result;
}

struct short_text show_score(double score)
{
    struct short_text result = {"-"};
    if (!isnan(score))
        snprintf(result.text, sizeof result.text, "%#.5g", score);
    return result;
}

struct short_text show_size(uint64_t bytes)
{
    struct short_text result = text_bytes(bytes);
    char *space = strchr(result.text, ' ');
    space[0] = (char)(bytes > 0 ? toupper(space[1]) : '\0');
    space[1] = '\0';
    return result;
}
