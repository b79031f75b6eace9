/* `recurd status`: a running daemon's devices, and where its bytes are. */
#include "cli/commands/commands.h"
#include "cli/invocation.h"
#include "cli/output/show.h"

static void print_amount(const char *title, uint64_t used_bytes, uint64_t limit_bytes)
{
    printf("%-15s %10s of %s\n", title, text_bytes(used_bytes).text, text_bytes(limit_bytes).text);
}

static void print_memory(const char *title, const Recurd__V1__Memory *memory)
{
    if (!memory)
        return;
    print_amount(title, memory->used_bytes, memory->limit_bytes);
    for (size_t i = 0; i < memory->n_uses; i++)
        if (memory->uses[i]->bytes > 0)
            show_line(stdout, "  %-13s %10s", memory->uses[i]->name,
                      text_bytes(memory->uses[i]->bytes).text);
}

static void print_device(const Recurd__V1__Device *device)
{
    puts("");
    if (device->worker_pid)
        show_line(stdout, "%s: %s; worker %u", device->name, device->description,
                  device->worker_pid);
    else
        show_line(stdout, "%s: idle, with no worker", device->name);
    if (device->is_drained)
        puts("It is drained, and takes no work until \"recurd drain --resume\".");
    for (size_t i = 0; i < device->n_warnings; i++)
        show_line(stdout, "Warning: %s", device->warnings[i]);
    print_memory("Device memory", device->memory);
}

static bool print_status(const struct arguments *arguments, const void *response)
{
    (void)arguments;
    const Recurd__V1__GetStatusResponse *status = response;
    show_line(stdout, "recurd %s, process %u. You are %s%s.", status->version, status->pid,
              status->user, status->is_admin ? ", an admin" : "");
    printf("Jobs running: %u. Jobs queued: %u.\n", status->running_jobs, status->queued_jobs);
    printf("Workspaces in memory: %u. Streams: %u. Calls waiting: %u. Room for %u connections.\n",
           status->workspaces, status->streams, status->waiting_calls, status->max_connections);
    show_line(stdout, "The budget is %s.", status->host_limit_source);
    if (*status->shortage)
        show_line(stdout, "Warning: %s.", status->shortage);
    puts("");
    print_memory("Host memory", status->host_memory);
    print_amount("Data sets", status->dataset_bytes, status->dataset_quota_bytes);
    for (size_t i = 0; i < status->n_devices; i++)
        print_device(status->devices[i]);
    return true;
}

static bool run(struct invocation *invocation)
{
    Recurd__V1__GetStatusRequest request = RECURD__V1__GET_STATUS_REQUEST__INIT;
    return print_response(invocation, call_daemon(invocation, &request.base), print_status);
}

int status_main(int count, char **arguments)
{
    static const struct form forms[] = {
        {NULL, NULL, TAKES(JSON), USUAL_TIMEOUT_SECONDS, run,
         "Shows the daemon's devices, where its memory is, and whom it takes you for."},
        {0},
    };
    return invoke("status", forms, count, arguments);
}
