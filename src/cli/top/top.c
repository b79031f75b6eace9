/* `recurd top`: devices, users and jobs, live or as one frame. */
#include "base/util.h"
#include "cli/commands/commands.h"
#include "cli/output/report.h"
#include "cli/output/show.h"
#include "cli/top/overview.h"
#include "cli/top/screen.h"

#include <limits.h>
#include <poll.h>
#include <stdlib.h>

#define USUAL_INTERVAL_MILLISECONDS 1000
#define TOP_TIMEOUT_SECONDS 10

struct top {
    struct invocation *invocation;
    int interval_milliseconds;
    struct samples samples;
    struct recurd_error *problem; /* why the last sample could not be taken */
    bool has_quit, has_failed;
};

static struct overview_terms terms_of(const struct top *top)
{
    return (struct overview_terms){recurd_address(top->invocation->connection),
                                   top->problem ? top->problem->cause : NULL, SIZE_MAX, SIZE_MAX};
}

/* Rates need two samples. */
static bool print_once(struct top *top)
{
    poll(NULL, 0, top->interval_milliseconds);
    if (!samples_take(&top->samples, top->invocation))
        return false;
    return top->invocation->arguments.flags[FLAG_JSON]
               ? report_print(overview_report(&top->samples))
               : overview_print(stdout, &top->samples, terms_of(top));
}

static void draw(struct top *top)
{
    struct overview_terms terms = terms_of(top);
    screen_size(&terms.width, &terms.height);
    char *text = NULL;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);
    bool ok = stream ? overview_print(stream, &top->samples, terms) : show_out_of_memory();
    if (stream && fclose(stream) != 0)
        ok = show_out_of_memory();
    if (!ok || !screen_draw(text))
        top->has_quit = top->has_failed = true;
    free(text);
}

static void attend_to_screen(struct top *top, int milliseconds)
{
    enum screen_event event = screen_wait(milliseconds);
    top->has_quit |= event == SCREEN_QUIT;
    if (event == SCREEN_NEEDS_DRAWING)
        draw(top);
}

/* A daemon that hangs must not freeze the terminal. */
static bool attend_during_call(void *context)
{
    struct top *top = context;
    attend_to_screen(top, 0);
    return !top->has_quit;
}

static void wait_for_next_frame(struct top *top)
{
    uint64_t until = monotonic_microseconds() + UINT64_C(1000) * top->interval_milliseconds;
    for (uint64_t now; !top->has_quit && (now = monotonic_microseconds()) < until;)
        attend_to_screen(top, (int)DIVIDE_UP(until - now, 1000));
}

static bool run_live(struct top *top)
{
    struct invocation *invocation = top->invocation;
    if (!screen_open())
        return false;
    invocation->keep_waiting = attend_during_call;
    invocation->context = top;
    while (!top->has_quit) {
        draw(top);
        wait_for_next_frame(top);
        if (!top->has_quit)
            samples_take(&top->samples, invocation);
        recurd_error_free(top->problem);
        top->problem = invocation->error;
        invocation->error = NULL;
    }
    screen_close();
    recurd_error_free(top->problem);
    invocation->keep_waiting = NULL;
    invocation->context = NULL;
    return !top->has_failed;
}

static bool run(struct invocation *invocation)
{
    const struct arguments *arguments = &invocation->arguments;
    uint64_t interval = arguments->numbers[FLAG_INTERVAL];
    struct top top = {
        .invocation = invocation,
        .interval_milliseconds =
            interval ? (int)LESSER(interval, INT_MAX) : USUAL_INTERVAL_MILLISECONDS,
    };
    bool is_live =
        !arguments->flags[FLAG_ONCE] && !arguments->flags[FLAG_JSON] && screen_is_available();
    bool ok = samples_take(&top.samples, invocation) && (is_live ? run_live : print_once)(&top);
    samples_free(&top.samples);
    return ok;
}

int top_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, NULL, TAKES(ONCE) | TAKES(INTERVAL) | TAKES(JSON), TOP_TIMEOUT_SECONDS, run,
         "Shows devices, users, what is training and unfinished jobs until you press q. With "
         "--json,\n"
         "or away from a terminal, it prints one frame."},
        {0},
    };
    return invoke("top", forms, count, arguments);
}
