#include "engine/backend/cuda/search/probe.h"

#include "base/io.h"
#include "base/text.h"
#include "engine/backend/cuda/probe_command.h"
#include "engine/backend/cuda/search/library_search.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define ANSWER_DESCRIPTOR 3

struct answer {
    struct error error; /* ERROR_NONE if the libraries serve */
    struct library_paths paths;
};

struct probe {
    struct cuda_platform platform;
    int milliseconds;
    struct library_paths *paths;
    struct error *error;
};

int cuda_probe_main(int count, char **arguments)
{
    if (count != 3)
        return EXIT_FAILURE;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    struct cuda_platform platform = {(int)strtol(arguments[1], NULL, 10),
                                     (int)strtol(arguments[2], NULL, 10)};
    static struct answer answer;
    if (try_libraries(arguments[0], platform, &answer.paths, &answer.error))
        answer.error.code = ERROR_NONE;
    /* Without the libraries' exit handlers. */
    _exit(!write_all(ANSWER_DESCRIPTOR, &answer, sizeof answer));
}

/* Gives an errno value. */
static int spawn(const char *cudnn, struct cuda_platform platform, int descriptor, pid_t *child)
{
    char driver[16] = "", capability[16] = "";
    text_append(driver, sizeof driver, "%d", platform.driver_version);
    text_append(capability, sizeof capability, "%d", platform.capability);
    char *arguments[] = {"recurd", CUDA_PROBE_COMMAND, (char *)cudnn, driver, capability, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = posix_spawn_file_actions_adddup2(&actions, descriptor, ANSWER_DESCRIPTOR);
    if (!failure)
        failure = posix_spawn(child, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static void await_answer(const char *cudnn, int descriptor, int milliseconds, struct answer *answer)
{
    int ready;
    do
        ready = poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds);
    while (ready < 0 && errno == EINTR);
    if (ready == 0)
        error_set(&answer->error, ERROR_PRECONDITION,
                  "Check the disk that it is on, or name another copy in RECURD_CUDA_PATH.",
                  "%s did not load within %g s", cudnn, milliseconds / 1000.0);
    else if (!read_all(descriptor, answer, sizeof *answer))
        error_set(&answer->error, ERROR_PRECONDITION,
                  "Reinstall cuDNN whole: libcudnn_adv, _ops and _graph of the same release must "
                  "lie beside it.",
                  "%s crashes as it loads its sub-libraries", cudnn);
}

static bool probe_one(void *context, const char *cudnn)
{
    const struct probe *probe = context;
    int ends[2] = {-1, -1};
    pid_t child = 0;
    int failure = pipe2(ends, O_CLOEXEC) ? errno : spawn(cudnn, probe->platform, ends[1], &child);
    close(ends[1]);
    struct answer answer = {0};
    if (failure) {
        error_set(&answer.error, ERROR_PRECONDITION, "Check the limits with ulimit -a.",
                  "Cannot start a process to try %s in: %s", cudnn, strerror(failure));
    } else {
        await_answer(cudnn, ends[0], probe->milliseconds, &answer);
        kill(child, SIGKILL);
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    close(ends[0]);
    *probe->paths = answer.paths;
    if (answer.error.code != ERROR_NONE && answer.error.code != ERROR_NOT_FOUND)
        *probe->error = answer.error;
    return answer.error.code == ERROR_NONE;
}

bool probe_for_libraries(struct cuda_platform platform, int milliseconds,
                         struct library_paths *paths, struct error *error)
{
    struct probe probe = {platform, milliseconds, paths, error};
    return search_library((struct library_search){"libcudnn.so.9", probe_one, &probe}, error) ||
           explain_other_release("libcudnn.so.8", "recurd needs cuDNN 9", error);
}
