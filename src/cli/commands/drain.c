/* `recurd drain`: takes a device out of service, or puts it back. */
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/show.h"

static bool print_outcome(const struct arguments *arguments, const void *response)
{
    (void)response;
    show_line(stdout, "%s is %s.", arguments->operand ? arguments->operand : "Every device",
              arguments->flags[FLAG_RESUME] ? "back in service" : "drained, and has no worker");
    return true;
}

static bool run(struct invocation *invocation)
{
    Recurd__V1__DrainDeviceRequest request = RECURD__V1__DRAIN_DEVICE_REQUEST__INIT;
    request.device = invocation->arguments.operand;
    request.resume = invocation->arguments.flags[FLAG_RESUME] != NULL;
    return print_response(invocation, call_daemon(invocation, &request.base), print_outcome);
}

int drain_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, "[DEVICE]", TAKES(RESUME), 0, run,
         "Saves what is on a device, or on all, ends its worker and keeps work off it, through\n"
         "restarts too. It returns when the device is free. For an admin."},
        {0},
    };
    return invoke("drain", forms, count, arguments);
}
