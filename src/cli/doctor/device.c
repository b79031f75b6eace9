#include "cli/doctor/device.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Shared with the child, which writes it. */
static struct attempt {
    struct selection selection;
    struct earlier_attempts next;
    bool wants_restart, is_done;
} *attempt;

/* The child writes to it as a sign of life, and its end closes it. */
static int pipe_ends[2];

static void plan_restart(const struct earlier_attempts *next)
{
    attempt->wants_restart = next != NULL;
    if (next)
        attempt->next = *next;
    if (write(pipe_ends[1], "", 1) < 0)
        _exit(1);
}

static _Noreturn void open_device(struct device_request request, uint64_t host_bytes)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct ledger ledger = {.host_limit = host_bytes};
    struct local_budget budget = local_budget(&ledger);
    struct error error;
    if (selection_open(&attempt->selection, request, &budget.budget, &error))
        selection_close(&attempt->selection);
    else
        diagnosis_problem(&attempt->selection.diagnosis, "device", &error);
    attempt->is_done = !attempt->wants_restart;
    _exit(0);
}

static void await_end(pid_t child, uint64_t hang_milliseconds)
{
    struct pollfd reading = {.fd = pipe_ends[0], .events = POLLIN};
    int limit = hang_milliseconds > INT32_MAX ? -1 : (int)hang_milliseconds;
    char sign;
    while (poll(&reading, 1, limit) > 0 && read(pipe_ends[0], &sign, 1) == 1)
        continue;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static bool make_attempt(struct device_request request, uint64_t host_bytes,
                         uint64_t hang_milliseconds)
{
    attempt->selection = (struct selection){attempt->next, .plan_restart = plan_restart};
    attempt->wants_restart = false;
    if (pipe2(pipe_ends, O_CLOEXEC) != 0)
        return false;
    pid_t child = fork();
    if (child == 0)
        open_device(request, host_bytes);
    close(pipe_ends[1]);
    if (child > 0)
        await_end(child, hang_milliseconds);
    close(pipe_ends[0]);
    return child > 0;
}

void diagnose_device(struct device_request request, uint64_t host_bytes, uint64_t hang_milliseconds,
                     struct diagnosis *diagnosis)
{
    request.probe_milliseconds = probe_milliseconds(hang_milliseconds);
    attempt =
        mmap(NULL, sizeof *attempt, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool has_started = attempt != MAP_FAILED;
    for (int i = 0; has_started && i <= MAX_ATTEMPTS && (i == 0 || attempt->wants_restart); i++)
        has_started = make_attempt(request, host_bytes, hang_milliseconds);
    struct error error;
    if (has_started) {
        *diagnosis = attempt->selection.diagnosis;
        error_set(&error, ERROR_PRECONDITION,
                  "Reinstall or update the GPU's driver and libraries, or use --device cpu.",
                  "The process that opened the device crashed or hung");
    } else {
        error_set(&error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                  "Cannot start a process to open the device in: %s", strerror(errno));
    }
    if (!has_started || !attempt->is_done)
        diagnosis_problem(diagnosis, "device", &error);
}
