/* Asks a running daemon where its bytes are. */
#include "cli/status.h"

#include "cli/report.h"
#include "cli/rpc.h"
#include "server/call.h"
#include "server/settings.h"

#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: recurd status [--json] [--address ADDRESS]\n\n"
    "Shows a running daemon's devices and where its memory is. The address is HOST:PORT or\n"
    "unix:PATH. Default: RECURD_ADDRESS, or else your daemon on this machine.\n";

/* The text came over the network, and goes to a terminal. */
static const char *printable(char *text)
{
    if (*text)
        text_make_printable(text);
    return text;
}

static void print_memory(const char *title, const Recurd__V1__Memory *memory)
{
    if (!memory)
        return;
    printf("%-15s %10s of %s\n", title, text_bytes(memory->used_bytes).text,
           text_bytes(memory->limit_bytes).text);
    for (size_t i = 0; i < memory->n_uses; i++)
        if (memory->uses[i]->bytes > 0)
            printf("  %-13s %10s\n", printable(memory->uses[i]->name),
                   text_bytes(memory->uses[i]->bytes).text);
}

static void print_device(const Recurd__V1__Device *device)
{
    printf("\n%s: ", printable(device->name));
    if (device->worker_pid)
        printf("%s; worker %u\n", printable(device->description), device->worker_pid);
    else
        puts("idle, with no worker");
    for (size_t i = 0; i < device->n_warnings; i++)
        printf("Warning: %s\n", printable(device->warnings[i]));
    print_memory("Device memory", device->memory);
}

static void print_text(const Recurd__V1__GetStatusResponse *status)
{
    printf("recurd %s, process %u\n", printable(status->version), status->pid);
    printf("Workspaces in memory: %u. Streams: %u. Calls waiting: %u. Room for %u connections.\n",
           status->workspaces, status->streams, status->waiting_calls, status->max_connections);
    printf("The budget is %s.\n", printable(status->host_limit_source));
    if (*status->shortage)
        printf("Warning: %s.\n", printable(status->shortage));
    puts("");
    print_memory("Host memory", status->host_memory);
    printf("%-15s %10s of %s\n", "Data sets", text_bytes(status->dataset_bytes).text,
           text_bytes(status->dataset_quota_bytes).text);
    for (size_t i = 0; i < status->n_devices; i++)
        print_device(status->devices[i]);
}

int status_main(int count, char **arguments)
{
    static const char joined_flag[] = "--address=";
    const char *address = NULL;
    bool as_json = false;
    for (int i = 0; i < count; i++) {
        if (strcmp(arguments[i], "--help") == 0)
            return fputs(usage, stdout) < 0;
        if (strcmp(arguments[i], "--json") == 0) {
            as_json = true;
        } else if (strcmp(arguments[i], "--address") == 0 && i + 1 < count) {
            address = arguments[++i];
        } else if (strncmp(arguments[i], joined_flag, sizeof joined_flag - 1) == 0) {
            address = arguments[i] + sizeof joined_flag - 1;
        } else {
            fprintf(stderr, "Cannot use \"%s\".\n%s", printable(arguments[i]), usage);
            return EXIT_USAGE;
        }
    }
    struct pool pool = {.limit_bytes = UNPACKED_CALL_BYTES};
    struct error error;
    Recurd__V1__GetStatusRequest request = RECURD__V1__GET_STATUS_REQUEST__INIT;
    const Recurd__V1__GetStatusResponse *status =
        rpc_call(address, RECURD_METHOD("GetStatus"), &request,
                 &recurd__v1__get_status_response__descriptor, &pool, &error);
    bool ok = status != NULL;
    if (!status)
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
    else if (as_json)
        ok = report_print_json(&status->base);
    else
        print_text(status);
    pool_clear(&pool);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
