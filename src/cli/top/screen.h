/* The whole of the terminal on standard output, for as long as `top` runs. */
#ifndef RECURD_CLI_TOP_SCREEN_H
#define RECURD_CLI_TOP_SCREEN_H

#include <stdbool.h>
#include <stddef.h>

enum screen_event {
    SCREEN_NOTHING,
    SCREEN_NEEDS_DRAWING, /* it was resized, or the program is back in the foreground */
    SCREEN_QUIT,          /* q, a signal that ends programs, or the terminal has gone */
};

bool screen_is_available(void);
/* Says why on standard error if it fails. */
bool screen_open(void);
void screen_close(void);

void screen_size(size_t *width, size_t *height);
/* Replaces what is shown by these lines of escaped text, clipped to fit. It overwrites `text`. */
bool screen_draw(char *text);
/* May return SCREEN_NOTHING before the time is up. */
enum screen_event screen_wait(int milliseconds);

#endif
