/* `recurd health`, for probes. */
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/report.h"

#include <stdio.h>

#define PROBE_TIMEOUT_SECONDS 3

static bool run(struct invocation *invocation)
{
    bool is_serving = recurd_check_health(invocation->connection, &invocation->error);
    if (invocation->arguments.flags[FLAG_JSON])
        return report_print(json_pack("{s:b,s:s}", "is_serving", is_serving, "cause",
                                      is_serving ? "" : invocation->error->cause)) &&
               is_serving;
    return is_serving && puts("serving") >= 0;
}

int health_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, NULL, TAKES(JSON), PROBE_TIMEOUT_SECONDS, run,
         "Exits with 0 if the daemon says within 3 s that it is serving. It needs no token."},
        {0},
    };
    return invoke("health", forms, count, arguments);
}
