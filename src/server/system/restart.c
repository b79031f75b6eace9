#include "server/system/restart.h"

#include "base/io.h"
#include "base/log.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#define RESTARTED_ON "RECURD_RESTARTED_ON"
#define RESTART_MESSAGE                                                                            \
    "The server has run out of the memory that its budget allows, and is starting again."
/* A process that cannot have this much has run out. */
#define PROBE_BYTES (8 * MIB)
/* More than a thread's stack. */
#define THREAD_PROBE_BYTES MIB

/* Made beforehand: the handler cannot allocate. */
static struct {
    struct rlimit original;
    char **arguments, **environment;
    /* A line for each, of which the first is HTTP's and may be empty. */
    char addresses[sizeof RESTARTED_ON + (size_t)(1 + MAX_LISTENERS) * MAX_ADDRESS_BYTES];
    bool logs_json;
} restart;

void restart_prepare(struct settings *settings)
{
    getrlimit(RLIMIT_DATA, &restart.original);

    const char *addresses = getenv(RESTARTED_ON);
    if (!addresses)
        return;
    /* They have the ports that were chosen. */
    static char kept[sizeof restart.addresses];
    text_copy(kept, sizeof kept, addresses);
    unsetenv(RESTARTED_ON);
    settings->listen.count = 0;
    char *rest = kept, *http_address = strsep(&rest, "\n");
    settings->http_listen = *http_address ? http_address : NULL;
    while (rest && *rest && settings->listen.count < MAX_LISTENERS)
        settings->listen.items[settings->listen.count++] = strsep(&rest, "\n");
    settings->is_restarted = true;
    prctl(PR_SET_NAME, "recurd");
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    while (wait(NULL) > 0)
        continue;
}

// NOLINTBEGIN(bugprone-signal-handler): it makes only system calls
static void restart_without(size_t bytes)
{
    const char *line = restart.logs_json ? "{\"level\":\"error\",\"message\":\"" RESTART_MESSAGE
                                           "\"}\n"
                                         : RESTART_MESSAGE "\n";
    void *probe = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (probe != MAP_FAILED) {
        munmap(probe, bytes);
    } else if (restart.arguments && restart.environment) {
        write_all(STDERR_FILENO, line, strlen(line));
        setrlimit(RLIMIT_DATA, &restart.original);
        execve("/proc/self/exe", restart.arguments, restart.environment);
    }
}
// NOLINTEND(bugprone-signal-handler)

void restart_if_exhausted(void)
{
    restart_without(PROBE_BYTES);
}

void restart_if_stuck(void)
{
    restart_without(THREAD_PROBE_BYTES);
}

/* Any other crash takes its usual course. */
static void crashed(int number)
{
    restart_if_exhausted();
    signal(number, SIG_DFL);
    raise(number);
}

/* What RLIMIT_DATA counts, and the main stack; 0 if it cannot be read. */
static uint64_t data_bytes(void)
{
    char text[256] = "", *at = text;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    bool was_read = fgets(text, sizeof text, file) != NULL;
    fclose(file);
    uint64_t pages = 0;
    for (int field = 0; was_read && field < 6; field++)
        pages = strtoull(at, &at, 10);
    return pages * (uint64_t)sysconf(_SC_PAGESIZE);
}

static char **joined(char *const *head, size_t head_count, char *const *tail, size_t tail_count)
{
    char **list = (char **)calloc(head_count + tail_count + 1, sizeof *list);
    for (size_t i = 0; list && i < head_count + tail_count; i++)
        list[i] = i < head_count ? head[i] : tail[i - head_count];
    return list;
}

static void do_nothing(uv_work_t *request)
{
    (void)request;
}

/* libuv gives its threads large stacks, which must be counted before the limit is set. */
static void start_thread_pool(void)
{
    uv_loop_t loop;
    uv_work_t request;
    if (uv_loop_init(&loop) != 0)
        return;
    uv_queue_work(&loop, &request, do_nothing, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
}

void restart_arm(uint64_t bytes, const struct settings *settings, const char *const *addresses,
                 const char *http_address)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    bytes = UINT64_MAX / 2; /* they keep memory of their own */
#endif
    size_t variables = 0;
    while (environ[variables])
        variables++;
    text_append(restart.addresses, sizeof restart.addresses, RESTARTED_ON "=%s\n", http_address);
    for (size_t i = 0; i < settings->listen.count; i++)
        text_append(restart.addresses, sizeof restart.addresses, "%s\n", addresses[i]);
    restart.logs_json = settings->worker.log.is_json;
    restart.arguments = joined((char *[]){"recurd", "serve"}, 2, settings->arguments,
                               (size_t)settings->argument_count);
    restart.environment = joined((char *[]){restart.addresses}, 1, environ, variables);
    start_thread_pool();
    uint64_t now = data_bytes();
    struct rlimit limit = restart.original;
    limit.rlim_cur = LESSER(limit.rlim_cur, now + bytes);
    if (!restart.arguments || !restart.environment || now == 0 ||
        setrlimit(RLIMIT_DATA, &limit) != 0) {
        log_line(LOG_WARNING, "The server cannot put a limit on its own memory.");
        return;
    }
    signal(SIGABRT, crashed);
    signal(SIGSEGV, crashed);
}

void restart_exempt(int process)
{
    prlimit(process, RLIMIT_DATA, &restart.original, NULL);
}
