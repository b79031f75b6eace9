#include "cli/top/screen.h"

#include "base/util.h"
#include "cli/output/show.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* The second screen, with no cursor, and no wrapping should the terminal disagree about a width. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"
#define GO_TO_LINE_AND_CLEAR_IT "\033[%zuH\033[K"

static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGTSTP, SIGCONT};

/* A signal may land on any of gRPC's threads, so its handler only writes it here. */
static int signal_pipe[2];
static bool has_keyboard;
static struct termios usual_modes;

static void note_signal(int number)
{
    int earlier_failure = errno;
    ssize_t ignored = write(signal_pipe[1], &(unsigned char){(unsigned char)number}, 1);
    (void)ignored;
    errno = earlier_failure;
}

static void handle(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

static void enter(void)
{
    struct termios modes = usual_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    fputs(ENTER, stdout);
}

static void leave(void)
{
    fputs(LEAVE, stdout);
    fflush(stdout);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
}

bool screen_is_available(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

bool screen_open(void)
{
    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) != 0) {
        show_line(stderr, "Cannot make a pipe: %m. Use --once.");
        return false;
    }
    /* A frame goes out in one piece, and so does not flicker. */
    static char buffer[64 * KIB];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        handle(signals[i], note_signal);
    has_keyboard = tcgetattr(STDIN_FILENO, &usual_modes) == 0;
    enter();
    return true;
}

/* The pipe stays open, since a handler may still be running on another thread. */
void screen_close(void)
{
    leave();
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        handle(signals[i], SIG_DFL);
}

void screen_size(size_t *width, size_t *height)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    *width = size.ws_col ? size.ws_col : 80;
    *height = size.ws_row ? size.ws_row : 24;
}

bool screen_draw(char *text)
{
    size_t width, height;
    screen_size(&width, &height);
    for (size_t line = 1; line <= height; line++) {
        printf(GO_TO_LINE_AND_CLEAR_IT, line);
        if (text)
            show_clipped(stdout, strsep(&text, "\n"), width);
    }
    return fflush(stdout) == 0;
}

static enum screen_event take_signal(void)
{
    unsigned char number;
    if (read(signal_pipe[0], &number, 1) != 1)
        return SCREEN_NOTHING;
    if (number == SIGTSTP) {
        leave();
        handle(SIGTSTP, SIG_DFL);
        raise(SIGTSTP);
        handle(SIGTSTP, note_signal);
    }
    if (number == SIGTSTP || number == SIGCONT)
        enter();
    return number == SIGWINCH || number == SIGTSTP || number == SIGCONT ? SCREEN_NEEDS_DRAWING
                                                                        : SCREEN_QUIT;
}

static enum screen_event take_key(void)
{
    char key;
    return read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q' ? SCREEN_QUIT
                                                                        : SCREEN_NOTHING;
}

enum screen_event screen_wait(int milliseconds)
{
    struct pollfd sources[] = {{.fd = signal_pipe[0], .events = POLLIN},
                               {.fd = has_keyboard ? STDIN_FILENO : -1, .events = POLLIN}};
    if (poll(sources, COUNT_OF(sources), milliseconds) <= 0)
        return SCREEN_NOTHING;
    return sources[0].revents ? take_signal() : take_key();
}
