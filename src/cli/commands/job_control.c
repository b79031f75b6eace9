/* `recurd pause`, `hold`, `resume`, `cancel` and `delete`. They wait until the job has left its
 * device. */
#include "cli/commands/commands.h"
#include "cli/commands/job_text.h"
#include "cli/invocation.h"
#include "cli/output/show.h"

#define ACTION(name) RECURD__V1__JOB_ACTION__JOB_ACTION_##name

static Recurd__V1__JobAction chosen_action;

static bool print_outcome(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__Job *job = ((const Recurd__V1__ControlJobResponse *)response)->job;
    if (job)
        show_line(stdout, "The job \"%s\" of %s is %s.", job->name, job->owner,
                  chosen_action == ACTION(DELETE) ? "deleted" : job_state(job).text);
    return true;
}

static bool print_cancelled_fit(const struct arguments *arguments, const void *response)
{
    const Recurd__V1__Workspace *workspace =
        ((const Recurd__V1__CancelWorkResponse *)response)->workspace;
    if (workspace)
        show_line(stdout, "The fit %s of %s stops at its next step.", arguments->operand,
                  workspace->owner);
    return true;
}

static bool cancel_fit(struct invocation *invocation)
{
    Recurd__V1__CancelWorkRequest request = RECURD__V1__CANCEL_WORK_REQUEST__INIT;
    request.workspace_id = invocation->arguments.operand;
    request.owner = invocation->arguments.flags[FLAG_USER];
    request.reason = invocation->arguments.flags[FLAG_REASON];
    return print_response(invocation, call_daemon(invocation, &request.base), print_cancelled_fit);
}

static bool run(struct invocation *invocation)
{
    if (invocation->arguments.flags[FLAG_FIT])
        return cancel_fit(invocation);
    Recurd__V1__JobName name = job_named_by(&invocation->arguments);
    Recurd__V1__ControlJobRequest request = RECURD__V1__CONTROL_JOB_REQUEST__INIT;
    request.job = &name;
    request.action = chosen_action;
    request.reason = invocation->arguments.flags[FLAG_REASON];
    return print_response(invocation, call_daemon(invocation, &request.base), print_outcome);
}

static int control(const char *command, Recurd__V1__JobAction action, const char *description,
                   int count, char **arguments)
{
    bool stops = action != ACTION(RESUME) && action != ACTION(DELETE);
    unsigned flags = TAKES(USER) | (stops ? TAKES(REASON) : 0) |
                     (action == ACTION(CANCEL) ? TAKES(FIT) : 0) | TAKES(JSON);
    const struct form forms[] = {
        {NULL, "NAME", flags, 0, run, description},
        {0},
    };
    chosen_action = action;
    return invoke(command, forms, count, arguments);
}

int pause_main(int count, char **arguments)
{
    return control("pause", ACTION(PAUSE), "Saves a job and frees its memory.", count, arguments);
}

int hold_main(int count, char **arguments)
{
    return control("hold", ACTION(HOLD), "Pauses a job so that only an admin can resume it.", count,
                   arguments);
}

int resume_main(int count, char **arguments)
{
    return control("resume", ACTION(RESUME), "Queues a job that is paused, or that failed, again.",
                   count, arguments);
}

int cancel_main(int count, char **arguments)
{
    return control("cancel", ACTION(CANCEL), "Ends a job for good. Its history and model stay.",
                   count, arguments);
}

int delete_main(int count, char **arguments)
{
    return control("delete", ACTION(DELETE), "Ends a job, and deletes its history and model.",
                   count, arguments);
}
