/* Starting, keeping time, and shutting down. */
#include "server/server.h"

#include "base/log.h"
#include "server/host_limit.h"

#include <malloc.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Both processes, and room for one stream and a small model. */
#define MIN_HOST_BYTES (SERVER_ALLOWANCE_BYTES + WORKER_ALLOWANCE_BYTES + 16 * MIB)
#define MAX_TICK_MILLISECONDS 5000
#define MAX_EXPIRY_MILLISECONDS (UINT64_C(3600) * 1000)
/* For last results and statuses to reach clients once the worker has gone. */
#define GRACE_MILLISECONDS 500

bool server_is_serving(const struct server *server, struct error *error)
{
    return !server->stopping ||
           FAIL(error, ERROR_UNAVAILABLE, "Try again when it has been started again.",
                "The daemon is shutting down");
}

static void grpc_has_stopped(void *owner, bool ok)
{
    (void)ok;
    ((struct server *)owner)->grpc_stopped = true;
}

static void tick_while_stopping(uv_timer_t *timer)
{
    struct server *server = timer->data;
    for (size_t i = 0; i < server->device_count; i++)
        supervisor_tick(&server->devices[i]);
    if (devices_have_workers(server))
        server->cancel_at = uv_now(&server->loop) + GRACE_MILLISECONDS;
    else if (uv_now(&server->loop) >= server->cancel_at && !server->grpc_stopped)
        grpc_server_cancel_all_calls(server->listener.server);
}

static void begin_stopping(struct server *server)
{
    if (server->stopping)
        return;
    server->stopping = true;
    if (server->listener.server)
        log_line(LOG_INFO, "Shutting down.");
    for (size_t i = 0; i < server->device_count; i++)
        supervisor_stop(&server->devices[i]);
    for (struct call *call = server->calls; call; call = call->next)
        if (call->method && call->method->server_stopping)
            call->method->server_stopping(call);
    server->grpc_stopped = !server->listener.server;
    server->shutdown = (struct event){.handle = grpc_has_stopped, .owner = server};
    if (server->listener.server)
        grpc_server_shutdown_and_notify(server->listener.server, server->events.queue,
                                        &server->shutdown);
    server->cancel_at = uv_now(&server->loop) + GRACE_MILLISECONDS;
    uv_timer_start(&server->tick, tick_while_stopping, 50, 50);
}

/* A second signal does not wait for the worker to park its workspaces. */
static void signalled(uv_signal_t *handle, int number)
{
    (void)number;
    struct server *server = handle->data;
    for (size_t i = 0; server->stopping && i < server->device_count; i++)
        if (server->devices[i].process)
            process_kill(server->devices[i].process);
    begin_stopping(server);
}

static void input_readable(uv_poll_t *handle, int status, int events)
{
    (void)events;
    char ignored[256];
    if (status == 0 && read(STDIN_FILENO, ignored, sizeof ignored) > 0)
        return;
    uv_poll_stop(handle);
    begin_stopping(handle->data);
}

static void tick(uv_timer_t *timer)
{
    struct server *server = timer->data;
    if (server->needs_accept)
        call_accept(server);
    leases_park_lapsed(server);
    for (size_t i = 0; i < server->device_count; i++)
        supervisor_tick(&server->devices[i]);
    calls_cancel_stalled(server);
    uint64_t now = uv_now(&server->loop);
    if (now - server->expired_at >=
        LESSER(server->settings.retention_milliseconds / 4, MAX_EXPIRY_MILLISECONDS)) {
        server->expired_at = now;
        leases_expire_snapshots(server);
    }
    /* gRPC's freed buffers otherwise stay with the process. */
    if (server->call_count <= 1)
        malloc_trim(0);
}

static bool open_ledger(struct server *server, struct error *error)
{
    uint64_t limit = host_limit(server->settings.host_memory, &server->diagnosis);
    if (limit < MIN_HOST_BYTES)
        return FAIL(error, ERROR_PRECONDITION, "Raise --host-memory, or the cgroup's limit.",
                    "The host-memory budget is %s, and recurd needs at least %s",
                    text_bytes(limit).text, text_bytes(MIN_HOST_BYTES).text);
    server->ledger.host_limit = limit;
    return ledger_reserve(&server->ledger, &server->account,
                          (struct charge){USE_PROCESSES, SERVER_ALLOWANCE_BYTES, 0}, error);
}

static void find_user(struct server *server)
{
    const struct passwd *entry = getpwuid(geteuid());
    if (entry)
        text_copy(server->user, sizeof server->user, entry->pw_name);
    else
        snprintf(server->user, sizeof server->user, "%u", (unsigned)geteuid());
    text_make_printable(server->user);
}

static bool watch_for_stop(struct server *server, struct error *error)
{
    static const int numbers[] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], signalled, numbers[i]);
    }
    if (!server->settings.worker.is_private)
        return true;
    if (uv_poll_init(&server->loop, &server->input, STDIN_FILENO) != 0)
        return FAIL(error, ERROR_PRECONDITION, "Give it a pipe, and close that to stop it.",
                    "--private cannot watch this standard input");
    server->input.data = server;
    uv_poll_start(&server->input, UV_READABLE | UV_DISCONNECT, input_readable);
    return true;
}

/* A GPU that was asked for by name must work, and memory to be reserved must be had, before the
 * daemon says that it is serving. */
static bool await_first_worker(struct server *server, struct error *error)
{
    struct supervisor *first = server->devices;
    if (first->request.kind != DEVICE_CUDA && first->request.growth != GROWTH_RESERVE)
        return true;
    if (!supervisor_start(first, error))
        return false;
    while (first->state == WORKER_STARTING)
        uv_run(&server->loop, UV_RUN_ONCE);
    /* A card that fails here is passed over later, as when it starts on demand. */
    for (size_t i = 1;
         first->request.growth == GROWTH_RESERVE && !server->stopping && i < server->device_count;
         i++)
        supervisor_start(&server->devices[i], error);
    return first->process || server->stopping ||
           FAIL(error, ERROR_PRECONDITION, "The lines above, or \"recurd doctor\", say why.",
                "recurd cannot start on %s", server->settings.device);
}

static uint64_t tick_milliseconds(const struct settings *settings)
{
    uint64_t times[] = {settings->lease_milliseconds, settings->idle_milliseconds,
                        settings->hang_milliseconds, settings->worker.snapshot_milliseconds};
    uint64_t period = MAX_TICK_MILLISECONDS;
    for (size_t i = 0; i < COUNT_OF(times); i++)
        period = LESSER(period, times[i] / 4);
    return period;
}

static bool start_serving(struct server *server, struct error *error)
{
    uv_timer_start(&server->tick, tick, 0, tick_milliseconds(&server->settings));
    if (!watch_for_stop(server, error) || !await_first_worker(server, error))
        return false;
    if (server->stopping)
        return true;
    if (!listener_open(&server->listener, &server->settings, server->events.queue, error))
        return false;
    call_accept(server);
    log_line(LOG_INFO, "recurd " RECURD_VERSION " serves on %s, within %s of host memory.",
             server->listener.address, text_bytes(server->ledger.host_limit).text);
    printf("listening on %s\n", server->listener.address);
    fflush(stdout);
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static bool serve(struct server *server, struct error *error)
{
    int status = uv_loop_init(&server->loop);
    if (status != 0)
        return FAIL(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                    "Cannot create the event loop: %s", uv_strerror(status));
    grpc_init();
    if (!events_start(&server->events, &server->loop, error))
        return false;
    uv_timer_init(&server->loop, &server->tick);
    server->tick.data = server;
    bool ok = start_serving(server, error);
    if (!ok)
        begin_stopping(server);
    while (!server->grpc_stopped || devices_have_workers(server) || server->calls)
        uv_run(&server->loop, UV_RUN_ONCE);
    if (server->listener.server)
        grpc_server_destroy(server->listener.server);
    events_stop(&server->events);
    grpc_shutdown();

    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    return ok;
}

static int run(struct server *server)
{
    struct error error;
    server->slots_file = slots_create_file(&error);
    server->store.lock = -1;
    find_user(server);
    bool ok = server->slots_file >= 0 && open_ledger(server, &error) &&
              store_open(&server->store, &server->settings, &error);
    supervisor_init(&server->devices[server->device_count++], server,
                    server->settings.worker.device, server->settings.device);
    ok = ok && serve(server, &error);
    if (!ok)
        log_error(LOG_ERROR, &error);
    store_close(&server->store);
    if (server->slots_file >= 0)
        close(server->slots_file);
    for (size_t i = 0; i < server->device_count; i++)
        ok &= !server->devices[i].stopped_badly;
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int server_main(int count, char **arguments)
{
    static struct server server;
    struct error error;
    if (!settings_parse(&server.settings, count, arguments, &error)) {
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
        return EXIT_USAGE;
    }
    if (!server.settings.wants_help)
        return run(&server);
    settings_print_help(stdout);
    return EXIT_SUCCESS;
}
