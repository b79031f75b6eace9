/* Bounded strings, and quantities as people write them. */
#ifndef RECURD_BASE_TEXT_H
#define RECURD_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returned by value for use inside one expression: `text_bytes(n).text`. */
struct short_text {
    char text[96];
};

/* Both cut what does not fit, and return whether everything did. */
bool text_copy(char *to, size_t capacity, const char *from);
__attribute__((format(printf, 3, 4))) bool text_append(char *to, size_t capacity,
                                                       const char *format, ...);

bool text_is_utf8(const char *text);
/* Printable means valid UTF-8 without control characters. */
bool text_is_printable(const char *text);
void text_make_printable(char *text);

struct short_text text_bytes(uint64_t bytes);

/* "512M", "1.5G", "2GiB", "2gi", "4096": every unit is a power of 1024. */
bool text_parse_bytes(const char *text, uint64_t *bytes);
/* "500ms", "30s", "5m" or "5min", "1.5h", "7d". A bare number is refused, and so is "6M". */
bool text_parse_milliseconds(const char *text, uint64_t *milliseconds);
/* The same for how long a thing is kept, where "6m" could also be meant as months. */
bool text_parse_lifetime(const char *text, uint64_t *milliseconds);
bool text_parse_count(const char *text, uint64_t *count);

#endif
