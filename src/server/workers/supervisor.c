#include "server/workers/supervisor.h"

#include "base/log.h"
#include "server/system/restart.h"
#include "server/system/shutdown.h"
#include "server/workers/reservations.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AVOID_MILLISECONDS 60000

static uint64_t now(const struct supervisor *supervisor)
{
    return uv_now(supervisor->context->loop);
}

void supervisor_init(struct supervisor *supervisor, struct supervisor_context *context,
                     struct device_request request, const char *name)
{
    *supervisor = (struct supervisor){.context = context, .request = request};
    text_copy(supervisor->report.name, sizeof supervisor->report.name, name);
    supervisor->ledger.host = &context->budget->ledger;
    /* Until the worker says what the device has. */
    supervisor->ledger.device_limit =
        request.cap_bytes ? request.cap_bytes : context->budget->ledger.host_limit;
}

static bool is_serving(const struct supervisor *supervisor, struct error *error)
{
    return !supervisor->context->is_stopping || fail_as_shutting_down(error);
}

static void hold_back(struct outgoing **list, struct outgoing *outgoing)
{
    while (*list)
        list = &(*list)->next;
    outgoing->next = NULL;
    *list = outgoing;
}

static void send_outgoing(struct supervisor *supervisor, struct outgoing *outgoing)
{
    if (supervisor->state == WORKER_READY || !outgoing)
        process_write(supervisor->process, outgoing);
    else
        hold_back(&supervisor->held_back, outgoing);
}

static bool must_wait(const struct worker_request *request)
{
    return request->lease->cancelled && request->call > request->lease->cancelled->call;
}

static void send_in_turn(const struct worker_request *request, struct outgoing *outgoing)
{
    if (outgoing && must_wait(request))
        hold_back(&request->lease->held_back, outgoing);
    else
        send_outgoing(request->lease->supervisor, outgoing);
}

static void send_bare(struct supervisor *supervisor, struct packet packet)
{
    if (supervisor->state == WORKER_READY)
        process_send(supervisor->process, packet, NULL);
    else
        send_outgoing(supervisor, outgoing_packet(packet, NULL));
}

/* Passes them to `to`, or drops them if that is NULL. */
static void flush_held_back(struct outgoing **list, struct supervisor *to)
{
    struct outgoing *next = *list;
    *list = NULL;
    while (next) {
        struct outgoing *outgoing = next;
        next = outgoing->next;
        if (to)
            send_outgoing(to, outgoing);
        else
            free(outgoing);
    }
}

static void end_request(struct supervisor *supervisor, struct worker_request **link,
                        const struct error *error, const uint8_t *response, size_t bytes)
{
    struct worker_request *request = *link;
    struct lease *lease = request->lease;
    *link = request->next;
    request->lease = NULL;
    if (request == lease->cancelled) {
        lease->cancelled = NULL;
        flush_held_back(&lease->held_back, supervisor);
    }
    bool was_leaving = request == &lease->parking;
    bool is_awaited = lease->is_job || (was_leaving && !error);
    if (!was_leaving)
        supervisor->used_at = now(supervisor);
    request->on_end(request->owner, error, response, bytes);
    lease_end_request(supervisor->context->leases, lease);
    /* Not while a dead worker's requests are being ended: a call might start the next one. */
    if (is_awaited && supervisor->process)
        supervisor->context->events->on_departure(supervisor->context->owner);
}

/* A GPU that was passed over may work for a later worker. A feature that ruined it stays off. */
static void end_attempts(struct supervisor *supervisor)
{
    supervisor->attempts = 0;
    if (!supervisor->earlier)
        return;
    supervisor->earlier->failed_kinds = 0;
    supervisor->earlier->has_gpu = false;
    supervisor->earlier->diagnosis.count = 0;
}

static void plan_restart(struct supervisor *supervisor, const uint8_t *payload, size_t bytes)
{
    free(supervisor->next_attempt);
    supervisor->next_attempt = bytes > 0 ? malloc(bytes) : NULL;
    if (supervisor->next_attempt)
        memcpy(supervisor->next_attempt, payload, bytes);
}

static void add_counts(struct device_counts *to, const struct device_counts *more)
{
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
        to->uses[feature] += more->uses[feature];
    to->plain_steps += more->plain_steps;
    to->captures += more->captures;
    to->fallbacks += more->fallbacks;
}

static void become_ready(struct supervisor *supervisor, const struct device_report *report)
{
    struct supervisor_context *context = supervisor->context;
    supervisor->report = *report;
    text_make_printable(supervisor->report.name);
    text_make_printable(supervisor->report.description);
    for (uint32_t i = 0; i < report->warning_count; i++)
        text_make_printable(supervisor->report.warnings[i]);
    supervisor->state = WORKER_READY;
    end_attempts(supervisor);
    supervisor->used_at = now(supervisor);
    supervisor->ledger.device_limit =
        report->cap_bytes ? report->cap_bytes : context->budget->ledger.host_limit;
    log_line(LOG_INFO, "Worker %d runs %s.", process_id(supervisor->process), report->name);
    context->events->on_ready(context->owner, supervisor);
    flush_held_back(&supervisor->held_back, supervisor);
}

static void note_sign_of_life(struct supervisor *supervisor)
{
    supervisor->silent_since = now(supervisor);
}

static void count_usage(struct supervisor *supervisor, const struct packet *packet)
{
    double seconds = (double)packet->step / 1e6;
    struct user *user =
        users_find_number(supervisor->context->leases->users, owner_of(packet->workspace.text));
    supervisor->busy_seconds += seconds;
    if (user)
        user->unsaved_seconds += seconds;
}

static void take_stats(struct supervisor *supervisor, struct workspace_id id,
                       const struct training_stats *stats)
{
    training_counters_add(&supervisor->counters, 1, &stats->counters);
    struct lease *lease = lease_find(supervisor->context->leases, id);
    if (lease && !lease->run)
        lease->run = calloc(1, sizeof *lease->run);
    if (lease && lease->run)
        run_add_stats(lease->run, stats, now(supervisor));
}

static bool pass_to_request(struct supervisor *supervisor, const struct packet *packet,
                            const uint8_t *payload)
{
    struct worker_request **link = &supervisor->requests;
    while (*link && (*link)->call != packet->call)
        link = &(*link)->next;
    if (!*link)
        return false;
    lease_renew(supervisor->context->leases, (*link)->lease);
    if (packet->kind == PACKET_SLOT_FILLED)
        return (*link)->on_slot_filled && (*link)->on_slot_filled((*link)->owner, packet);
    const struct error *error = packet->kind == PACKET_FAILURE ? (const void *)payload : NULL;
    end_request(supervisor, link, error, payload, error ? 0 : packet->payload_bytes);
    return true;
}

static bool take_control_packet(void *owner, const struct packet *packet, const uint8_t *payload)
{
    struct supervisor *supervisor = owner;
    if ((packet->kind == PACKET_READY || packet->kind == PACKET_PLAN_RESTART) &&
        supervisor->state != WORKER_STARTING)
        return false;
    note_sign_of_life(supervisor);
    if (packet->kind == PACKET_READY || packet->kind == PACKET_PING)
        supervisor->owes_ping = false;
    if (packet->kind == PACKET_READY)
        become_ready(supervisor, (const void *)payload);
    else if (packet->kind == PACKET_USAGE)
        count_usage(supervisor, packet);
    else if (packet->kind == PACKET_TRAINING_STATS)
        take_stats(supervisor, packet->workspace, (const void *)payload);
    else if (packet->kind == PACKET_LOAD)
        memcpy(&supervisor->load, payload, sizeof supervisor->load);
    else if (packet->kind == PACKET_SAVED)
        lease_note_saved(supervisor->context->leases, packet->workspace);
    else if (packet->kind == PACKET_COUNTS)
        add_counts(&supervisor->counts, (const void *)payload);
    else if (packet->kind == PACKET_PLAN_RESTART)
        plan_restart(supervisor, payload, packet->payload_bytes);
    else if (packet->kind == PACKET_FAILURE && packet->call == 0)
        memcpy(&supervisor->failure, payload, sizeof supervisor->failure);
    else if (packet->kind != PACKET_PING)
        return pass_to_request(supervisor, packet, payload);
    return true;
}

static void raise_cap(struct supervisor *supervisor, uint64_t bytes)
{
    supervisor->ledger.device_limit = GREATER(supervisor->ledger.device_limit, bytes);
    supervisor->report.cap_bytes = supervisor->ledger.device_limit;
    supervisor->context->events->on_room(supervisor->context->owner);
}

static void answer_after_sync(void *owner, const struct error *error)
{
    struct supervisor *supervisor = owner;
    note_sign_of_life(supervisor);
    process_answer(supervisor->process, error ? error : &(struct error){0});
}

/* A checkpoint is acknowledged once its row is on the disk. A job's history waits only while the
 * database is behind. */
static void take_job_packet(struct supervisor *supervisor, const struct packet *packet,
                            const uint8_t *payload)
{
    const struct supervisor_context *context = supervisor->context;
    const struct job_event *event = packet->kind == PACKET_JOB_EVENT ? (const void *)payload : NULL;
    struct error answer = {.code = ERROR_NONE};
    if (event)
        context->events->on_job_event(context->owner, packet->workspace, event, &answer);
    else
        context->events->on_job_points(context->owner, packet->workspace, (const void *)payload,
                                       packet->payload_bytes / sizeof(struct step_point), &answer);
    bool waits =
        (event && event->kind == JOB_EVENT_CHECKPOINT) || database_sync_is_behind(context->sync);
    supervisor->sync_waiter = (struct sync_waiter){supervisor, .on_end = answer_after_sync};
    if (waits && answer.code == ERROR_NONE)
        database_sync_await(context->sync, &supervisor->sync_waiter);
    else
        process_answer(supervisor->process, &answer);
}

static bool pass_socket(struct supervisor *supervisor, uint64_t call)
{
    const struct worker_request *request = supervisor->requests;
    while (request && request->call != call)
        request = request->next;
    int socket = request && request->give_socket ? request->give_socket(request->owner) : -1;
    if (socket < 0)
        return false;
    process_answer_with(supervisor->process, socket);
    close(socket);
    return true;
}

static bool take_ledger_packet(void *owner, const struct packet *packet, const uint8_t *payload)
{
    struct supervisor *supervisor = owner;
    const struct supervisor_context *context = supervisor->context;
    struct reserving_worker worker = {supervisor, &supervisor->ledger, &supervisor->account,
                                      context->budget, context->leases};
    struct error answer = {.code = ERROR_NONE};
    note_sign_of_life(supervisor);
    if (packet->kind == PACKET_JOB_EVENT || packet->kind == PACKET_JOB_POINTS) {
        take_job_packet(supervisor, packet, payload);
        return true;
    }
    if (packet->kind == PACKET_TAKE_SOCKET)
        return pass_socket(supervisor, packet->call);
    if (packet->kind == PACKET_CAP)
        raise_cap(supervisor, packet->step);
    else if (!reservations_answer(&worker, packet, payload, &answer))
        return false;
    process_answer(supervisor->process, &answer);
    return true;
}

static void note_fault(void *owner, const struct error *cause)
{
    ((struct supervisor *)owner)->failure = *cause;
}

static struct error explain_exit(const struct supervisor *supervisor, int exit_status, int signal)
{
    struct error cause = supervisor->failure;
    const char *name = supervisor->report.name, *hint = "The daemon's log may say more.";
    if (cause.code != ERROR_NONE && supervisor->state == WORKER_STARTING)
        cause.code = ERROR_PRECONDITION;
    else if (cause.code != ERROR_NONE)
        error_set(&cause, ERROR_ABORTED, cause.hint, "The worker for %s was ended: %s", name,
                  cause.statement);
    else if (signal)
        error_set(&cause, ERROR_ABORTED, hint, "The worker for %s was killed by signal %d (%s)",
                  name, signal, strsignal(signal));
    else
        error_set(&cause, ERROR_ABORTED, hint, "The worker for %s exited with status %d", name,
                  exit_status);
    return cause;
}

/* Calls that no worker has seen go to a new one: this device's after it retired, and the first
 * device's after another GPU failed to start. */
static bool hand_over(struct supervisor *from, struct supervisor *to, struct error *error)
{
    if (!is_serving(from, error) || (!to->process && !supervisor_start(to, error)))
        return false;
    flush_held_back(&from->held_back, to);
    while (from != to && from->requests) {
        struct worker_request *request = from->requests;
        from->requests = request->next;
        request->lease->supervisor = to;
        request->next = to->requests;
        to->requests = request;
    }
    return true;
}

/* The calls that wait go on waiting. A worker that was killed from outside has shown nothing. */
static bool start_next_attempt(struct supervisor *supervisor, const struct error *cause)
{
    struct earlier_attempts *next = supervisor->next_attempt;
    struct error error;
    supervisor->next_attempt = NULL;
    if (!next || supervisor->was_killed || supervisor->context->is_stopping ||
        ++supervisor->attempts > MAX_ATTEMPTS) {
        free(next);
        return false;
    }
    log_line(LOG_INFO, "%s, so another worker is started.", cause->statement);
    free(supervisor->earlier);
    supervisor->earlier = next;
    return supervisor_start(supervisor, &error);
}

static bool has_listener(const struct lease *lease)
{
    for (const struct worker_request *request = lease->supervisor->requests; request;
         request = request->next)
        if (request->lease == lease && !request->is_unheard)
            return true;
    return false;
}

static void lose_workspaces(struct supervisor *supervisor, const struct error *cause)
{
    struct leases *leases = supervisor->context->leases;
    for (struct lease *lease = leases->first, *next; lease; lease = next) {
        next = lease->next;
        if (lease->supervisor != supervisor)
            continue;
        lease->cancelled = NULL;
        flush_held_back(&lease->held_back, NULL);
        state_remove_partial(snapshot_path(&leases->settings->worker, lease->id));
        struct error loss = lease_explain_loss(leases, lease, cause);
        if (account_host_bytes(&lease->account) > 0 && !lease->is_saved && !has_listener(lease) &&
            !is_instance(lease->id.text))
            state_note_loss(leases->state, lease->id, &loss);
        ledger_release_all(&supervisor->ledger, &lease->account);
        lease_end_if_over(leases, lease);
    }
}

static void worker_ended(void *owner, int exit_status, int signal)
{
    struct supervisor *supervisor = owner;
    struct supervisor_context *context = supervisor->context;
    struct error cause = explain_exit(supervisor, exit_status, signal);
    enum worker_state was = supervisor->state;
    supervisor->state = WORKER_ABSENT;
    supervisor->process = NULL;
    database_sync_cancel(context->sync, &supervisor->sync_waiter);
    supervisor->load = (struct gpu_load){0};
    supervisor->was_killed = signal == SIGKILL && supervisor->failure.code == ERROR_NONE;
    ledger_release_all(&supervisor->ledger, &supervisor->account);
    if (start_next_attempt(supervisor, &cause))
        return;
    end_attempts(supervisor);
    if (was == WORKER_RETIRING) {
        log_line(LOG_INFO, "Released %s, which was %s.", supervisor->report.name,
                 supervisor->is_drained ? "drained" : "idle");
    } else if (context->is_stopping && !signal && !exit_status) {
        fail_as_shutting_down(&cause);
    } else {
        log_error(LOG_ERROR, &cause);
        supervisor->faults++;
        supervisor->stopped_badly = context->is_stopping;
    }
    bool never_started = was == WORKER_STARTING && supervisor != context->first;
    if (never_started)
        supervisor->avoid_until = now(supervisor) + AVOID_MILLISECONDS;
    bool has_successor = was == WORKER_RETIRING || never_started;
    if (has_successor && supervisor->requests &&
        hand_over(supervisor, never_started ? context->first : supervisor, &cause))
        return;
    flush_held_back(&supervisor->held_back, NULL);
    lose_workspaces(supervisor, &cause);
    while (supervisor->requests) {
        struct error told =
            was == WORKER_READY
                ? lease_explain_loss(context->leases, supervisor->requests->lease, &cause)
                : cause;
        end_request(supervisor, &supervisor->requests, &told, NULL, 0);
    }
    context->events->on_departure(context->owner);
}

static bool is_in_service(const struct supervisor *supervisor, struct error *error)
{
    return !supervisor->is_drained ||
           FAIL_FOR_NOW(error, "Work goes on after \"recurd drain --resume\".",
                        "An admin has drained %s", supervisor->report.name);
}

bool supervisor_start(struct supervisor *supervisor, struct error *error)
{
    static const struct process_events events = {take_control_packet, take_ledger_packet,
                                                 note_fault, worker_ended};
    struct supervisor_context *context = supervisor->context;
    struct charge allowance = {USE_PROCESSES, WORKER_ALLOWANCE_BYTES, 0};
    if (!is_in_service(supervisor, error) ||
        !ledger_reserve(&supervisor->ledger, &supervisor->account, allowance, error))
        return false;
    supervisor->process = process_start(context->loop, context->slots_file,
                                        context->leases->state->lock, &events, supervisor, error);
    if (!supervisor->process) {
        ledger_release_all(&supervisor->ledger, &supervisor->account);
        return false;
    }
    restart_exempt(process_id(supervisor->process));
    context->events->on_start(context->owner);
    supervisor->state = WORKER_STARTING;
    supervisor->failure.code = ERROR_NONE;
    note_sign_of_life(supervisor);
    static struct worker_start start;
    start.settings = context->settings->worker;
    start.settings.device = supervisor->request;
    start.settings.has_disk = !context->budget->files_are_in_memory;
    start.settings.hang_milliseconds = context->settings->hang_milliseconds;
    start.settings.device.probe_milliseconds =
        probe_milliseconds(context->settings->hang_milliseconds);
    if (supervisor->earlier)
        start.earlier = *supervisor->earlier;
    uint32_t bytes = supervisor->earlier ? sizeof start : sizeof start.settings;
    process_send(supervisor->process, (struct packet){PACKET_START, .payload_bytes = bytes},
                 &start);
    return true;
}

static uint32_t weight_of(const struct lease *lease)
{
    return (uint32_t)quota_of(lease->supervisor->context->leases->users, lease->owner).weight;
}

bool supervisor_ask(struct worker_request *request, struct lease *lease, struct packet packet,
                    const void *payload, struct error *error)
{
    struct supervisor *supervisor = lease->supervisor;
    struct supervisor_context *context = supervisor->context;
    lease->requests++;
    lease->is_saved = false;
    /* Another GPU may be short only of the host memory for its worker. */
    if (!supervisor->process && supervisor != context->first && is_serving(supervisor, error) &&
        !supervisor_start(supervisor, error)) {
        supervisor->avoid_until = now(supervisor) + AVOID_MILLISECONDS;
        supervisor = lease->supervisor = context->first;
    }
    bool empties = packet.kind == PACKET_PARK_WORKSPACE || packet.kind == PACKET_DELETE_WORKSPACE;
    request->call = packet.call = ++context->last_request;
    request->weight = packet.weight = weight_of(lease);
    packet.workspace = lease->id;
    struct outgoing *outgoing = outgoing_packet(packet, payload);
    if (!outgoing)
        (void)FAIL_OUT_OF_MEMORY(error);
    if (!outgoing || !is_serving(supervisor, error) ||
        (!empties && !is_in_service(supervisor, error)) ||
        (!supervisor->process && !supervisor_start(supervisor, error))) {
        free(outgoing);
        lease_end_request(context->leases, lease);
        return false;
    }
    request->lease = lease;
    request->next = supervisor->requests;
    supervisor->requests = request;
    send_in_turn(request, outgoing);
    return true;
}

void supervisor_tell(const struct worker_request *request, struct packet packet)
{
    struct lease *lease = request->lease;
    packet.call = request->call;
    if (!lease->supervisor->process)
        return;
    if (must_wait(request))
        send_in_turn(request, outgoing_packet(packet, NULL));
    else
        send_bare(lease->supervisor, packet);
    if (packet.kind == PACKET_CANCEL_STREAM && lease->supervisor->state == WORKER_READY &&
        !lease->cancelled)
        lease->cancelled = request;
}

void supervisor_update_weights(struct supervisor *supervisor)
{
    for (struct worker_request *request = supervisor->requests; request; request = request->next) {
        uint32_t weight = weight_of(request->lease);
        if (weight != request->weight)
            send_bare(supervisor, (struct packet){PACKET_WEIGHT, .weight = weight,
                                                  .workspace = request->lease->id});
        request->weight = weight;
    }
}

void supervisor_check_for_hang(struct supervisor *supervisor)
{
    const struct settings *settings = supervisor->context->settings;
    /* While the server did not run, it could not have heard the worker, which may not have run
     * either. Nor is a worker to blame while it waits for the server's disk. */
    uint64_t gap = now(supervisor) - supervisor->ticked_at;
    supervisor->ticked_at = now(supervisor);
    if (gap > settings->hang_milliseconds / 2 ||
        (supervisor->process && process_awaits_answer(supervisor->process)))
        note_sign_of_life(supervisor);
    if (!supervisor->process)
        return;
    bool is_awaited = supervisor->owes_ping || supervisor->state != WORKER_READY ||
                      supervisor->context->is_stopping;
    if (is_awaited && now(supervisor) - supervisor->silent_since >= settings->hang_milliseconds) {
        error_set(&supervisor->failure, ERROR_ABORTED,
                  "Check the device. If one step really takes so long, raise --hang-timeout.",
                  "It hung, giving no sign of life for %g s",
                  (double)settings->hang_milliseconds / 1000);
        process_kill(supervisor->process);
    }
}

void supervisor_ping(struct supervisor *supervisor)
{
    if (supervisor->owes_ping)
        return;
    send_bare(supervisor, (struct packet){.kind = PACKET_PING});
    supervisor->owes_ping = true;
    supervisor->silent_since = now(supervisor);
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (!supervisor->owes_ping)
        supervisor->silent_since = now(supervisor);
    if (supervisor->process)
        send_bare(supervisor, (struct packet){.kind = PACKET_STOP});
}
