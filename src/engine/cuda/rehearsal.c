#include "engine/cuda/rehearsal.h"

#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

struct outcome {
    bool ok;
    struct error error;
};

bool rehearse(bool (*act)(void *context), void *context, const char *library, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return true;
    struct outcome outcome = {0};
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        outcome.ok = act(context);
        outcome.error = *error;
        _exit(!write_all(ends[1], &outcome, sizeof outcome));
    }
    close(ends[1]);
    bool has_answered = read_all(ends[0], &outcome, sizeof outcome);
    close(ends[0]);
    if (child < 0)
        return true;
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (!has_answered)
        return FAIL(error, ERROR_PRECONDITION,
                    "Reinstall cuDNN whole: libcudnn_adv, _ops and _graph of the same release must "
                    "lie beside it.",
                    "%s crashes as it loads its sub-libraries", library);
    if (!outcome.ok)
        *error = outcome.error;
    return outcome.ok;
}
