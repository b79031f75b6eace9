#include "driver/host_kernels.h"

#include <setjmp.h>
#include <signal.h>
#include <stddef.h>

static int64_t group_id, group_count;

#define GROUP_ID group_id
#define GROUP_COUNT group_count
/* Every kernel takes every buffer, whether or not it has a use for it. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "engine/backend/kernels/kernels.cu" // NOLINT(bugprone-suspicious-include)
#pragma GCC diagnostic pop

#define BUFFER_ARGUMENT(index) , launch->buffers[index]
#define KERNEL_ENTRY(name) {"recurd_" #name, recurd_##name, GROUP_THREADS},
#define PERSISTENT_ENTRY(cell, size)                                                               \
    {PERSISTENT_KERNEL_NAME(cell, size) recurd_persistent_##cell##_##size,                         \
     PERSISTENT_THREADS(size)},

static const struct {
    const char *name;
    void (*run)(struct kernel_args args KERNEL_BUFFERS(BUFFER_PARAMETER));
    unsigned threads;
} kernels[] = {KERNEL_LIST(KERNEL_ENTRY) CUDA_KERNEL_LIST(KERNEL_ENTRY)
                   PERSISTENT_KERNEL_LIST(PERSISTENT_ENTRY)};
_Static_assert(sizeof kernels / sizeof *kernels <= 128, "sim.kernels_used has a place for each");

static _Thread_local sigjmp_buf *escape;
static struct sigaction usual_action;

int host_kernel_count(void)
{
    return sizeof kernels / sizeof *kernels;
}

const char *host_kernel_name(int kernel)
{
    return kernels[kernel].name;
}

unsigned host_kernel_threads(int kernel)
{
    return kernels[kernel].threads;
}

static void on_fault(int number)
{
    if (escape)
        siglongjmp(*escape, 1);
    /* Another thread's fault: it will recur, and meet the usual handler. */
    sigaction(number, &usual_action, NULL);
}

/* Backwards, since a GPU promises no order among groups. */
static void run_groups(const struct launch *launch)
{
    group_count = launch->groups;
    for (group_id = group_count - 1; group_id >= 0; group_id--)
        kernels[launch->kernel].run(launch->args KERNEL_BUFFERS(BUFFER_ARGUMENT));
}

bool host_kernel_run(const struct launch *launch)
{
    /* With SA_NODEFER the jump out of the handler has no signal mask to restore. */
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    sigjmp_buf here;
    volatile bool finished = false;
    sigaction(SIGSEGV, &action, &usual_action);
    if (sigsetjmp(here, 0) == 0) {
        escape = &here;
        run_groups(launch);
        finished = true;
    }
    escape = NULL;
    sigaction(SIGSEGV, &usual_action, NULL);
    return finished;
}
