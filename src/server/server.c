/* Joins the parts of the server, starts them, keeps time, and shuts down. */
#include "server/server.h"

#include "base/log.h"
#include "server/http/http.h"
#include "server/jobs/expiry.h"
#include "server/jobs/runs.h"
#include "server/jobs/scheduler.h"
#include "server/jobs/step_history.h"
#include "server/rpc/methods.h"
#include "server/storage/dataset_leases.h"
#include "server/system/restart.h"
#include "server/transport/call_admission.h"
#include "server/transport/dispatch.h"
#include "server/transport/grpc_workarounds.h"
#include "server/workers/parking.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#define WATCH_MILLISECONDS 200
/* The accept queue, two for each admitted connection, and the files of uploads. */
#define WANTED_DESCRIPTORS 4096
#define MAX_TICK_MILLISECONDS 5000
#define USAGE_MILLISECONDS 60000
#define MAX_EXPIRY_MILLISECONDS (UINT64_C(3600) * 1000)
/* For last results and statuses to reach clients once the worker has gone. */
#define GRACE_MILLISECONDS 500

static void watch_budget(struct server *server)
{
    budget_watch(&server->budget);
    /* In a state directory that is in memory, parking would begin by taking more. */
    if (budget_is_short(&server->budget) && !server->state.is_in_memory)
        leases_park_unused(&server->leases);
}

static void watch(uv_timer_t *timer)
{
    struct server *server = timer->data;
    watch_budget(server);
    dispatch_check_callers(&server->calls);
    calls_poll(&server->calls);
    admission_watch(&server->calls);
    connections_watch(&server->connections, admission_is_contended(&server->calls));
    if (server->budget.has_freed)
        workaround_release_freed_buffers();
    server->budget.has_freed = false;
    if (!server->connections.first && !devices_have_workers(&server->devices))
        uv_timer_stop(timer);
}

/* Looks after memory, connections and calls several times a second, until there are none. */
static void start_watching(void *owner)
{
    struct server *server = owner;
    if (server->stopping || uv_is_active((uv_handle_t *)&server->watch))
        return;
    uv_timer_start(&server->watch, watch, WATCH_MILLISECONDS, WATCH_MILLISECONDS);
    watch_budget(server);
}

static void accept_call(void *server, struct connection *connection)
{
    dispatch_accept(&((struct server *)server)->calls, connection);
}

static bool take_ticket(void *server, const char *ticket, int socket)
{
    return dispatch_ticket(&((struct server *)server)->calls, ticket, socket);
}

static void identify_waiting_calls(void *calls)
{
    dispatch_identify_waiting(calls);
}

static void poll_calls(void *server)
{
    calls_poll(&((struct server *)server)->calls);
}

static bool is_loaded(void *leases, struct workspace_id id)
{
    return lease_is_loaded(leases, id);
}

static void postpone_job_expiry(void *jobs, double seconds)
{
    jobs_postpone_expiry(jobs, seconds);
}

static void learn_devices(void *server, struct supervisor *ready)
{
    devices_learn(&((struct server *)server)->devices, ready);
}

static void note_room_for_jobs(void *server)
{
    queue_note_room(&((struct server *)server)->jobs);
}

static void take_job_event(void *server, struct workspace_id id, const struct job_event *event,
                           struct error *answer)
{
    job_take_event(&((struct server *)server)->jobs, id, event, answer);
}

static void take_job_points(void *server, struct workspace_id id, const struct step_point *points,
                            size_t count, struct error *answer)
{
    points_store(&((struct server *)server)->jobs, id, points, count, answer);
}

static void join_transport(struct server *server)
{
    server->connections = (struct connections){.loop = &server->loop,
                                               .budget = &server->budget,
                                               .listeners = &server->listeners,
                                               .events = &server->events,
                                               .accept_call = accept_call,
                                               .take_ticket = take_ticket,
                                               .on_arrival = start_watching,
                                               .owner = server};
    /* Field by field, so that the message's pages stay untouched until they are needed. */
    struct calls *calls = &server->calls;
    calls->server = server;
    calls->loop = &server->loop;
    calls->budget = &server->budget;
    calls->users = &server->users;
    calls->logins = &server->logins;
    calls->sync = &server->database.sync;
    calls->counters = &server->counters;
    calls->connections = &server->connections;
    calls->methods = all_methods;
    calls->on_room = admission_admit_waiting;
    server->logins =
        (struct logins){&server->loop, &server->users, identify_waiting_calls, .owner = calls};
    server->reloader.settings = &server->settings;
    server->reloader.listeners = &server->listeners;
    server->reloader.calls = calls;
    server->reloader.systemd = &server->systemd;
}

static void join_workers(struct server *server)
{
    static const struct supervisor_events events = {.on_start = start_watching,
                                                    .on_ready = learn_devices,
                                                    .on_departure = poll_calls,
                                                    .on_room = note_room_for_jobs,
                                                    .on_job_event = take_job_event,
                                                    .on_job_points = take_job_points};
    server->tmpfs = (struct tmpfs){&server->datasets, &server->budget, is_loaded, &server->leases};
    server->leases = (struct leases){.loop = &server->loop,
                                     .settings = &server->settings,
                                     .state = &server->state,
                                     .users = &server->users,
                                     .tmpfs = &server->tmpfs,
                                     .on_downtime = postpone_job_expiry,
                                     .owner = &server->jobs};
    server->devices.context = (struct supervisor_context){.loop = &server->loop,
                                                          .settings = &server->settings,
                                                          .budget = &server->budget,
                                                          .leases = &server->leases,
                                                          .sync = &server->database.sync,
                                                          .slots_file = server->streams.file,
                                                          .events = &events,
                                                          .owner = server};
}

static void join_jobs_and_metrics(struct server *server)
{
    struct job_records *records = &server->records;
    records->settings = &server->settings;
    records->database = &server->database;
    records->users = &server->users;
    records->tmpfs = &server->tmpfs;
    records->counters = &server->counters;
    server->jobs = (struct job_queue){.loop = &server->loop,
                                      .budget = &server->budget,
                                      .devices = &server->devices,
                                      .records = records,
                                      .on_save = poll_calls,
                                      .owner = server};
    server->metrics = (struct metrics_sources){
        &server->budget,  &server->counters, &server->datasets, &server->calls,
        &server->streams, &server->devices,  &server->jobs};
}

static void tick_while_stopping(uv_timer_t *timer)
{
    struct server *server = timer->data;
    devices_tick(&server->devices);
    if (devices_have_workers(&server->devices))
        server->cancel_at = uv_now(&server->loop) + GRACE_MILLISECONDS;
    else if (uv_now(&server->loop) >= server->cancel_at)
        connections_cut(&server->connections);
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
    devices_stop(&server->devices);
    dispatch_shut_down(&server->calls);
    connections_shut_down(&server->connections);
    server->cancel_at = uv_now(&server->loop) + GRACE_MILLISECONDS;
    uv_timer_start(&server->tick, tick_while_stopping, 50, 50);
}

/* A second signal does not wait for the worker to park its workspaces. */
static void signalled(uv_signal_t *handle, int number)
{
    (void)number;
    struct server *server = handle->data;
    for (size_t i = 0; server->was_signalled && i < server->devices.count; i++)
        if (server->devices.items[i].process)
            process_kill(server->devices.items[i].process);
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

/* A Python program that is between calls has no connection, so it holds a shared lock on a file
 * instead. Twice the lease is time for temporary data sets to be deleted first. */
static void stop_if_unused(struct server *server)
{
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/clients.lock", server->state.directory);
    int lock = open(path, O_RDWR | O_CLOEXEC);
    uint64_t now = uv_now(&server->loop);
    if (!server->used_at || server->jobs.count > 0 || server->leases.first ||
        server->connections.first || (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0))
        server->used_at = now;
    if (now - server->used_at >= 2 * server->settings.lease_milliseconds) {
        /* The lock is kept until the process ends, so that a new client waits for that. */
        log_line(LOG_INFO, "No job or client needs this daemon.");
        begin_stopping(server);
    } else if (lock >= 0) {
        close(lock);
    }
}

static void tick(uv_timer_t *timer)
{
    struct server *server = timer->data;
    leases_park_lapsed(&server->leases);
    if (dataset_leases_expire(&server->datasets))
        tmpfs_recount(&server->tmpfs);
    reload_if_changed(&server->reloader);
    devices_tick(&server->devices);
    uint64_t now = uv_now(&server->loop);
    uint64_t retention = LESSER(server->settings.retention_milliseconds,
                                server->settings.job_retention_milliseconds);
    if (now - server->usage_saved_at >= USAGE_MILLISECONDS) {
        server->usage_saved_at = now;
        users_save_device_time(&server->users);
    }
    if (now - server->expired_at >= LESSER(retention / 4, MAX_EXPIRY_MILLISECONDS)) {
        server->expired_at = now;
        jobs_expire(&server->jobs);
        leases_expire_snapshots(&server->leases);
        reserve_refill(&server->database.reserve);
        datasets_expire(&server->datasets);
        tmpfs_recount(&server->tmpfs);
    }
    workaround_release_freed_buffers();
    restart_if_stuck();
    if (server->settings.exits_when_unused)
        stop_if_unused(server);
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
    struct supervisor *first = server->devices.items;
    if (first->is_drained ||
        (first->request.kind < DEVICE_CUDA && first->request.growth != GROWTH_RESERVE))
        return true;
    if (!supervisor_start(first, error))
        return false;
    while (first->state == WORKER_STARTING)
        uv_run(&server->loop, UV_RUN_ONCE);
    /* A GPU that fails here is passed over later, as when it starts on demand. */
    for (size_t i = 1;
         first->request.growth == GROWTH_RESERVE && !server->stopping && i < server->devices.count;
         i++)
        supervisor_start(&server->devices.items[i], error);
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
    if (!server->database.is_private &&
        !database_sync_start(&server->database.sync, server->database.handle, &server->loop, error))
        return false;
    reload_on_hangup(&server->reloader, &server->loop);
    if (!watch_for_stop(server, error) ||
        !http_open(server->settings.http_listen, &server->loop, &server->metrics, error) ||
        !await_first_worker(server, error))
        return false;
    if (server->stopping)
        return true;
    if (!listeners_open(&server->listeners, &server->settings, &server->loop, error))
        return false;
    connections_start(&server->connections);
    if (!job_scheduler_open(&server->jobs, error))
        return false;
    const char *addresses[MAX_LISTENERS];
    for (size_t i = 0; i < server->listeners.count; i++)
        addresses[i] = server->listeners.items[i].address;
    restart_arm(SERVER_ALLOWANCE_BYTES + budget_transport_bytes(&server->budget), &server->settings,
                addresses, http_address());
    for (size_t i = 0; i < server->listeners.count; i++) {
        const char *address = server->listeners.items[i].address;
        log_line(LOG_INFO, "recurd " RECURD_VERSION " serves on %s, within %s of host memory: %s.",
                 address, text_bytes(server->budget.ledger.host_limit).text,
                 server->budget.bound.source);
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
    while (!server->stopping || devices_have_workers(&server->devices) || server->connections.first)
        uv_run(&server->loop, UV_RUN_ONCE);
    database_sync_stop(&server->database.sync);
    http_close();
    events_stop(&server->events);
    grpc_shutdown();

    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    return ok;
}

static bool open_storage(struct server *server, struct error *error)
{
    if (!state_open(&server->state, &server->settings, error) ||
        !database_open(&server->database, &server->state, error) ||
        !users_open(&server->users, &server->settings, &server->database, error) ||
        !devices_open(&server->devices, &server->database, error))
        return false;
    server->budget.files_are_in_memory = server->state.is_in_memory;
    server->models = (struct models){&server->settings.worker, &server->database, &server->tmpfs};
    models_sweep(&server->models);
    /* In memory, data sets get half of what is left for work. */
    datasets_open(&server->datasets, &server->state, &server->database,
                  (ledger_free_bytes(&server->budget.ledger) - WORKER_ALLOWANCE_BYTES) / 2);
    tmpfs_recount(&server->tmpfs);
    return true;
}

int server_run(struct server *server)
{
    struct error error;
    log_set_style(server->settings.worker.log);
    workaround_limit_thread_memory();
    thread_pool_configure();
    restart_prepare(&server->settings);
    raise_descriptor_limit();
    server->counters.started_at = wall_clock_seconds();
    server->streams.file = slots_create_file(&error);
    server->state.lock = -1;
    join_transport(server);
    join_workers(server);
    join_jobs_and_metrics(server);
    bool ok =
        server->streams.file >= 0 &&
        budget_open(&server->budget, server->settings.host_memory, &server->diagnosis, &error) &&
        open_storage(server, &error) && serve(server, &error);
    if (!ok)
        log_error(LOG_ERROR, &error);
    queue_close(&server->jobs);
    users_save_device_time(&server->users);
    if (server->datasets.state && server->settings.worker.is_private) {
        jobs_clear(&server->jobs);
        models_clear(&server->models);
        datasets_clear(&server->datasets);
    }
    database_close(&server->database);
    state_close(&server->state);
    if (server->streams.file >= 0)
        close(server->streams.file);
    for (size_t i = 0; i < server->devices.count; i++)
        ok &= !server->devices.items[i].stopped_badly;
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
