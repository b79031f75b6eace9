/* Starting, keeping time, and shutting down. */
#include "server/server.h"

#include "base/log.h"
#include "server/auth/tokens.h"
#include "server/config/reload.h"
#include "server/metrics/http.h"
#include "server/storage/dataset_leases.h"
#include "server/transport/grpc_workarounds.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define WATCH_MILLISECONDS 200
/* After a connection has been turned away. */
#define CROWDED_MILLISECONDS 2000
/* The door, two for each seat, and the files of uploads. */
#define WANTED_DESCRIPTORS 4096
#define MAX_TICK_MILLISECONDS 5000
#define USAGE_MILLISECONDS 60000
#define MAX_EXPIRY_MILLISECONDS (UINT64_C(3600) * 1000)
/* For last results and statuses to reach clients once the worker has gone. */
#define GRACE_MILLISECONDS 500

bool server_is_serving(const struct server *server, struct error *error)
{
    return !server->stopping ||
           FAIL(error, ERROR_UNAVAILABLE, "Try again when it has been started again.",
                "The daemon is shutting down");
}

bool server_is_crowded(const struct server *server)
{
    for (const struct call *call = server->calls; call; call = call->next)
        if (call->relay.waits && call->worker_request.lease)
            return true;
    uint64_t turned_away_at = server->connections.turned_away_at;
    return server->waiting ||
           (turned_away_at && uv_now(&server->loop) - turned_away_at < CROWDED_MILLISECONDS);
}

static void watch(uv_timer_t *timer)
{
    struct server *server = timer->data;
    budget_watch(server);
    tokens_end_expired_calls(server);
    calls_poll(server);
    admission_watch(server);
    connections_watch(server);
    if (server->has_freed)
        workaround_release_freed_buffers();
    server->has_freed = false;
    if (!server->connections.first && !devices_have_workers(server))
        uv_timer_stop(timer);
}

void server_start_watching(struct server *server)
{
    if (server->stopping || uv_is_active((uv_handle_t *)&server->watch))
        return;
    uv_timer_start(&server->watch, watch, WATCH_MILLISECONDS, WATCH_MILLISECONDS);
    budget_watch(server);
}

static void tick_while_stopping(uv_timer_t *timer)
{
    struct server *server = timer->data;
    for (size_t i = 0; i < server->device_count; i++)
        supervisor_tick(&server->devices[i]);
    if (devices_have_workers(server))
        server->cancel_at = uv_now(&server->loop) + GRACE_MILLISECONDS;
    else if (uv_now(&server->loop) >= server->cancel_at)
        connections_cut(server);
}

static void begin_stopping(struct server *server)
{
    if (server->stopping)
        return;
    server->stopping = true;
    systemd_stopping(&server->systemd);
    uv_timer_stop(&server->watch);
    if (server->listeners.count > 0)
        log_line(LOG_INFO, "Shutting down.");
    for (size_t i = 0; i < server->device_count; i++)
        supervisor_stop(&server->devices[i]);
    struct error reason;
    server_is_serving(server, &reason);
    for (struct call *call = server->calls; call; call = call->next) {
        if (call->is_waiting)
            call_finish(call, &reason);
        else if (call->method && call->method->server_stopping)
            call->method->server_stopping(call);
    }
    connections_shut_down(server);
    server->cancel_at = uv_now(&server->loop) + GRACE_MILLISECONDS;
    uv_timer_start(&server->tick, tick_while_stopping, 50, 50);
}

/* A second signal does not wait for the worker to park its workspaces. */
static void signalled(uv_signal_t *handle, int number)
{
    (void)number;
    struct server *server = handle->data;
    for (size_t i = 0; server->was_signalled && i < server->device_count; i++)
        if (server->devices[i].process)
            process_kill(server->devices[i].process);
    server->was_signalled = true;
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
    leases_park_lapsed(server);
    if (dataset_leases_expire(&server->datasets))
        files_recount(server);
    reload_if_changed(server);
    for (size_t i = 0; i < server->device_count; i++)
        supervisor_tick(&server->devices[i]);
    uint64_t now = uv_now(&server->loop);
    uint64_t retention = LESSER(server->settings.retention_milliseconds,
                                server->settings.job_retention_milliseconds);
    if (now - server->usage_saved_at >= USAGE_MILLISECONDS) {
        server->usage_saved_at = now;
        users_save_device_time(&server->users);
    }
    if (now - server->expired_at >= LESSER(retention / 4, MAX_EXPIRY_MILLISECONDS)) {
        server->expired_at = now;
        jobs_expire(server);
        leases_expire_snapshots(server);
    }
    workaround_release_freed_buffers();
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= WANTED_DESCRIPTORS)
        return;
    limit.rlim_cur = LESSER(limit.rlim_max, WANTED_DESCRIPTORS);
    setrlimit(RLIMIT_NOFILE, &limit);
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
    if (first->is_drained ||
        (first->request.kind < DEVICE_CUDA && first->request.growth != GROWTH_RESERVE))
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
    /* A private daemon may have inherited the variables of its client's own service. */
    if (!server->settings.worker.is_private)
        systemd_open(&server->systemd, &server->loop);
    reload_on_hangup(server);
    if (!watch_for_stop(server, error) || !http_open(server, error) ||
        !await_first_worker(server, error))
        return false;
    if (server->stopping)
        return true;
    if (!listeners_open(&server->listeners, &server->settings, &server->loop, error))
        return false;
    connections_start(server);
    if (!queue_open(server, error))
        return false;
    restart_arm(SERVER_ALLOWANCE_BYTES + budget_transport_bytes(&server->budget), &server->settings,
                &server->listeners, http_address());
    for (size_t i = 0; i < server->listeners.count; i++) {
        const char *address = server->listeners.items[i].address;
        log_line(LOG_INFO, "recurd " RECURD_VERSION " serves on %s, within %s of host memory: %s.",
                 address, text_bytes(server->ledger.host_limit).text, server->budget.bound.source);
        if (!server->settings.is_restarted)
            printf("listening on %s\n", address);
    }
    fflush(stdout);
    systemd_ready(&server->systemd, STATUS_SERVING);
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
    uv_timer_init(&server->loop, &server->watch);
    server->tick.data = server->watch.data = server;
    bool ok = start_serving(server, error);
    if (!ok)
        begin_stopping(server);
    while (!server->stopping || devices_have_workers(server) || server->connections.first)
        uv_run(&server->loop, UV_RUN_ONCE);
    http_close();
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
    log_set_style(server->settings.worker.log);
    restart_prepare(&server->settings);
    raise_descriptor_limit();
    server->counters.started_at = wall_clock_seconds();
    server->slots_file = slots_create_file(&error);
    server->state.lock = -1;
    bool ok = server->slots_file >= 0 && budget_open(server, &error) &&
              state_open(&server->state, &server->settings, &error) &&
              database_open(&server->database, &server->state, &error) &&
              users_open(&server->users, &server->database, &error) &&
              devices_read_drained(server, &error);
    /* In memory, data sets get half of what is left for work. */
    if (ok)
        datasets_open(&server->datasets, &server->state, &server->database,
                      (ledger_free_bytes(&server->ledger) - WORKER_ALLOWANCE_BYTES) / 2);
    if (ok)
        files_recount(server);
    supervisor_init(&server->devices[server->device_count++], server,
                    server->settings.worker.device, server->settings.device);
    ok = ok && serve(server, &error);
    if (!ok)
        log_error(LOG_ERROR, &error);
    queue_close(server);
    users_save_device_time(&server->users);
    if (server->datasets.state && server->settings.worker.is_private) {
        jobs_clear(server);
        datasets_clear(&server->datasets);
    }
    database_close(&server->database);
    state_close(&server->state);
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
