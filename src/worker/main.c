/* The worker's loop: take the server's packets, then let a stream or a job take a step, and again.
 */
#include "worker/main.h"

#include "base/log.h"
#include "engine/backend/executor/executor.h"
#include "memory/host.h"
#include "worker/calls.h"
#include "worker/device.h"
#include "worker/jobs/jobs.h"
#include "worker/links.h"
#include "worker/scheduling/admission.h"
#include "worker/scheduling/fair_shares.h"
#include "worker/scheduling/overlap_device.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"
#include "worker/streams/cancellation.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/streams/stream.h"
#include "worker/workspaces/autosave.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/parking.h"
#include "worker/workspaces/saves.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

/* So that a flood of calls cannot starve the streams. */
#define MAX_PACKETS_BETWEEN_STEPS 16
/* Between two steps, saves get as long as the last one took, but at most this. */
#define MAX_SAVING_MICROSECONDS 100000
#define HAND_ON_MICROSECONDS 200000

static bool start(struct worker *worker)
{
    struct packet packet;
    if (!worker->request || !worker->response || !receive_packet(&packet, worker->request) ||
        packet.kind != PACKET_START || packet.payload_bytes < sizeof worker->settings) {
        log_line(LOG_ERROR, "\"recurd worker\" is started by \"recurd serve\", not by hand.");
        return false;
    }
    const struct worker_start *told = (const void *)worker->request;
    worker->settings = told->settings;
    if (packet.payload_bytes == sizeof *told)
        worker->selection.earlier = told->earlier;
    log_set_style(worker->settings.log);
    struct error error;
    if (!open_device(worker, &error) || !overlap_device(worker, &error)) {
        send_failure(0, &error);
        return false;
    }
    send_packet((struct packet){PACKET_READY, .payload_bytes = sizeof worker->report},
                &worker->report);
    return true;
}

static void report_load(struct backend *backend)
{
    struct gpu_load load = backend->measure_load(backend);
    send_packet((struct packet){PACKET_LOAD, .payload_bytes = sizeof load}, &load);
}

static void answer_ping(struct worker *worker)
{
    loaded_workspaces_trim_if_idle(worker);
    follow_free_memory(worker);
    report_counts(worker);
    scheduler_report(&worker->scheduler);
    scheduler_wake_all(&worker->scheduler);
    if (worker->backend->measure_load)
        report_load(worker->backend);
    send_packet((struct packet){.kind = PACKET_PING}, NULL);
}

static void take_packet(struct worker *worker, const struct packet *packet)
{
    enum packet_kind kind = packet->kind;
    if (packet->weight > 0)
        scheduler_set_weight(&worker->scheduler, owner_of(packet->workspace.text), packet->weight);
    if (kind == PACKET_DELETE_WORKSPACE || kind == PACKET_PARK_WORKSPACE)
        links_close(worker, packet->workspace);
    if (kind < PACKET_RUN_JOB)
        answer_call(worker, packet);
    else if (kind == PACKET_PING)
        answer_ping(worker);
    else if (kind == PACKET_RUN_JOB || kind == PACKET_SAVE_JOB || kind == PACKET_STOP_JOB)
        job_receive(worker, packet);
    else if (kind != PACKET_WEIGHT && !link_receive(worker, packet))
        stream_receive(worker, packet);
}

/* -1 is never. */
static int sooner(int milliseconds, int other)
{
    return milliseconds < 0 || (other >= 0 && other < milliseconds) ? other : milliseconds;
}

/* A device that is running steps is looked at again within a few milliseconds. */
static bool await_work(struct worker *worker, int writer, int milliseconds)
{
    int64_t pause = scheduler_pause(&worker->scheduler);
    if (pause != 0 && links_poll(worker))
        pause = 0;
    return pause < 0 ? await_packet(writer, milliseconds) : await_packet_briefly(writer, pause);
}

/* False if the server has gone without a word. */
static bool serve(struct worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;
    for (bool has_packet = false;;) {
        uint64_t started = monotonic_microseconds();
        bool has_worked = has_packet || !scheduler_is_idle(scheduler);
        for (int i = 0; i < MAX_PACKETS_BETWEEN_STEPS && scheduler->owed_microseconds == 0 &&
                        (has_packet || packet_is_waiting());
             i++) {
            struct packet packet;
            bool received = receive_packet(&packet, worker->request);
            if (!received || packet.kind == PACKET_STOP)
                return received;
            take_packet(worker, &packet);
            has_packet = false;
            has_worked = true;
        }
        has_worked |= links_read(worker);
        scheduler_run(scheduler);
        int due = links_run(worker);
        due = sooner(due, sooner(autosave_run(worker, has_worked), claims_run(worker)));
        uint64_t took = scheduler_is_idle(scheduler) ? 0 : monotonic_microseconds() - started;
        int writer = saves_run(worker, LESSER(took, MAX_SAVING_MICROSECONDS));
        has_packet = scheduler_is_idle(scheduler) && await_work(worker, writer, due);
    }
}

/* A server that starts again keeps its process. One that dies closes its files a moment before its
 * children are handed on. */
static bool server_is_restarting(pid_t server)
{
    usleep(HAND_ON_MICROSECONDS);
    return getppid() == server;
}

static bool park_everything(struct worker *worker, bool discard)
{
    struct error reason, error;
    error_set(&reason, ERROR_UNAVAILABLE, "Try again when it has been started again.",
              "The daemon is shutting down");
    streams_abort(worker, NULL, &reason);
    links_leave(worker);
    bool all_saved = true;
    while (worker->loaded_workspaces) {
        if (!discard && loaded_workspace_park(worker, worker->loaded_workspaces, &error))
            continue;
        if (!discard)
            log_error(LOG_ERROR, &error);
        all_saved &= discard;
        loaded_workspace_drop(worker, worker->loaded_workspaces);
    }
    return all_saved;
}

int worker_main(void)
{
    /* A terminal or a service manager signals the whole group; the server says when to stop. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    prctl(PR_SET_NAME, "recurd-worker");
    host_unmap_unused_library("/libgrpc.so");
    static struct worker worker;
    worker.budget = remote_budget(&worker, (struct workspace_id){""});
    worker.scheduler.wait_for_steps = runner_wait_for_steps;
    worker.request = malloc(MAX_MESSAGE_BYTES);
    worker.response = malloc(MAX_MESSAGE_BYTES);
    bool ok = start(&worker);
    if (ok) {
        pid_t server = getppid();
        bool was_told = serve(&worker);
        bool discards = worker.settings.is_private && (was_told || !server_is_restarting(server));
        jobs_stop(&worker, was_told && !discards);
        ok = park_everything(&worker, discards);
        saves_close(&worker);
        scheduler_report(&worker.scheduler);
        report_counts(&worker);
        executor_close(worker.backend);
        selection_close(&worker.selection);
    }
    cancellations_free(&worker);
    free(worker.request);
    free(worker.response);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
