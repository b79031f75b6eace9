/* The worker's loop: take the server's packets, then give each stream one step, and again. */
#include "worker/main.h"

#include "base/log.h"
#include "worker/stream.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* So that a flood of calls cannot starve the streams. */
#define MAX_PACKETS_BETWEEN_STEPS 16

static bool start(struct worker *worker)
{
    struct packet packet;
    if (!worker->request || !worker->response || !receive_packet(&packet, worker->request) ||
        packet.kind != PACKET_START || packet.payload_bytes != sizeof worker->settings) {
        log_line(LOG_ERROR, "\"recurd worker\" is started by \"recurd serve\", not by hand.");
        return false;
    }
    memcpy(&worker->settings, worker->request, sizeof worker->settings);
    struct error error;
    if (!open_device(worker, &error)) {
        send_failure(0, &error);
        return false;
    }
    send_packet((struct packet){PACKET_READY, .payload_bytes = sizeof worker->report},
                &worker->report);
    return true;
}

static void answer_ping(struct worker *worker)
{
    residents_save_if_due(worker);
    send_packet((struct packet){.kind = PACKET_PING}, NULL);
}

/* Losing the server counts as an ordinary stop. */
static void serve(struct worker *worker)
{
    bool busy = false;
    for (;;) {
        for (int i = 0; i < MAX_PACKETS_BETWEEN_STEPS && (!busy || packet_is_waiting()); i++) {
            struct packet packet;
            if (!receive_packet(&packet, worker->request) || packet.kind == PACKET_STOP)
                return;
            if (packet.kind < PACKET_OPEN_STREAM)
                answer_call(worker, &packet);
            else if (packet.kind == PACKET_PING)
                answer_ping(worker);
            else
                stream_receive(worker, &packet);
            busy = true;
        }
        busy = streams_take_turns(worker);
    }
}

static bool park_everything(struct worker *worker, bool discard)
{
    struct error reason, error;
    error_set(&reason, ERROR_UNAVAILABLE, "Try again when it has been started again.",
              "The daemon is shutting down");
    streams_abort(worker, NULL, &reason);
    bool all_saved = true;
    while (worker->residents) {
        if (!discard && resident_park(worker, worker->residents, &error))
            continue;
        if (!discard)
            log_error(LOG_ERROR, &error);
        all_saved &= discard;
        resident_drop(worker, worker->residents);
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
    struct worker worker = {.budget = remote_budget(&worker, (struct workspace_id){""}),
                            .request = malloc(MAX_MESSAGE_BYTES),
                            .response = malloc(MAX_MESSAGE_BYTES)};
    bool ok = start(&worker);
    if (ok) {
        serve(&worker);
        ok = park_everything(&worker, worker.settings.is_private);
        choice_close(&worker.choice);
    }
    free(worker.request);
    free(worker.response);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
