#include "base/log.h"
#include "server/server.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct outgoing {
    uv_write_t request;
    struct outgoing *next;
    size_t length;
    char bytes[];
};

static void free_outgoing(uv_write_t *request, int status)
{
    (void)status;
    free(request);
}

/* A packet cannot be skipped, so a worker that cannot be written to is ended. What waits here is
 * bounded by the calls that the ledger has admitted. */
static void write_outgoing(struct process *process, struct reader *to, struct outgoing *outgoing)
{
    if (outgoing) {
        uv_buf_t buffer = uv_buf_init(outgoing->bytes, (unsigned)outgoing->length);
        if (uv_write(&outgoing->request, (uv_stream_t *)&to->pipe, &buffer, 1, free_outgoing) == 0)
            return;
    }
    free(outgoing);
    process->retiring = false;
    supervisor_kill(process->supervisor);
}

static struct outgoing *join_parts(const void *head, size_t head_bytes, const void *tail,
                                   size_t tail_bytes)
{
    struct outgoing *outgoing = malloc(sizeof *outgoing + head_bytes + tail_bytes);
    if (!outgoing)
        return NULL;
    *outgoing = (struct outgoing){.length = head_bytes + tail_bytes};
    memcpy(outgoing->bytes, head, head_bytes);
    if (tail)
        memcpy(outgoing->bytes + head_bytes, tail, tail_bytes);
    return outgoing;
}

static void write_packet(struct process *process, struct packet packet, const void *payload)
{
    struct outgoing *outgoing = join_parts(&packet, sizeof packet, payload, packet.payload_bytes);
    if (!process->retiring || !outgoing) {
        write_outgoing(process, &process->control, outgoing);
        return;
    }
    struct outgoing **end = &process->supervisor->held_back;
    while (*end)
        end = &(*end)->next;
    *end = outgoing;
}

/* With no worker to take them, they are dropped. */
static void flush_held_back(struct supervisor *supervisor)
{
    while (supervisor->held_back) {
        struct outgoing *outgoing = supervisor->held_back;
        supervisor->held_back = outgoing->next;
        if (supervisor->process)
            write_outgoing(supervisor->process, &supervisor->process->control, outgoing);
        else
            free(outgoing);
    }
}

static void end_errand(struct supervisor *supervisor, struct errand **link,
                       const struct error *error, const uint8_t *response, size_t bytes)
{
    struct errand *errand = *link;
    struct lease *lease = errand->lease;
    *link = errand->next;
    errand->lease = NULL;
    if (errand != &lease->parking)
        supervisor->used_at = uv_now(&supervisor->server->loop);
    errand->on_end(errand->owner, error, response, bytes);
    lease_end_errand(supervisor->server, lease);
}

static void become_ready(struct process *process, const struct device_report *report)
{
    struct server *server = process->supervisor->server;
    process->supervisor->report = *report;
    process->ready = true;
    process->supervisor->used_at = uv_now(&server->loop);
    uint64_t usable = report->usable_bytes ? report->usable_bytes : server->ledger.host_limit;
    uint64_t asked = server->settings.device_memory;
    server->ledger.device_limit = asked ? LESSER(asked, usable) : usable;
    log_line(LOG_INFO, "Worker %d runs %s: %s.", process->handle.pid, report->name,
             report->description);
}

static void take_control_packet(struct process *process, const struct packet *packet,
                                const uint8_t *payload)
{
    struct supervisor *supervisor = process->supervisor;
    const struct error *error = packet->kind == PACKET_FAILURE ? (const void *)payload : NULL;
    if (packet->kind == PACKET_READY)
        become_ready(process, (const void *)payload);
    else if (error && packet->call == 0)
        process->failure = *error;
    struct errand **link = &supervisor->errands;
    while (*link && (*link)->call != packet->call)
        link = &(*link)->next;
    if (!*link)
        return;
    lease_renew(supervisor->server, (*link)->lease);
    if (packet->kind == PACKET_SLOT_FILLED)
        (*link)->on_slot_filled((*link)->owner, packet);
    else
        end_errand(supervisor, link, error, payload, error ? 0 : packet->payload_bytes);
}

static void take_ledger_packet(struct process *process, const struct packet *packet,
                               const uint8_t *payload)
{
    struct server *server = process->supervisor->server;
    struct lease *lease = lease_find(server, packet->workspace);
    struct account *account = lease ? &lease->account : &process->supervisor->account;
    struct charge charge = *(const struct charge *)payload;
    struct error answer = {.code = ERROR_NONE};
    if (packet->kind == PACKET_RELEASE)
        ledger_release(&server->ledger, account, charge);
    else if (packet->kind == PACKET_PROBE)
        lease_fits_alone(server, lease, charge, &answer);
    else if (!ledger_reserve(&server->ledger, account, charge, &answer))
        answer.fits_later = lease_fits_alone(server, lease, charge, &answer);
    write_outgoing(process, &process->ledger, join_parts(&answer, sizeof answer, NULL, 0));
    /* The worker may have parked it to make room. */
    if (lease)
        lease_end_if_over(server, lease);
}

static void handle_closed(uv_handle_t *handle)
{
    struct process *process = handle->data;
    if (--process->open_handles == 0)
        free(process);
}

static void close_process(struct process *process)
{
    struct supervisor *supervisor = process->supervisor;
    uv_close((uv_handle_t *)&process->handle, handle_closed);
    uv_close((uv_handle_t *)&process->control.pipe, handle_closed);
    uv_close((uv_handle_t *)&process->ledger.pipe, handle_closed);
    ledger_release_all(&supervisor->server->ledger, &supervisor->account);
    supervisor->process = NULL;
}

static struct error explain_exit(const struct process *process)
{
    struct error cause = process->failure;
    char how[sizeof cause.statement + 64];
    if (cause.code != ERROR_NONE)
        snprintf(how, sizeof how, "was ended by a fault of its device: %s", cause.statement);
    else if (process->signal)
        snprintf(how, sizeof how, "was killed by signal %d (%s)", process->signal,
                 strsignal(process->signal));
    else
        snprintf(how, sizeof how, "exited with status %d", (int)process->exit_status);
    if (cause.code != ERROR_NONE && !process->ready)
        cause.code = ERROR_PRECONDITION;
    else
        error_set(&cause, ERROR_ABORTED,
                  "The workspace is back at its last snapshot, or gone if it had none. The "
                  "daemon's log may say more.",
                  "The worker for %s %s", process->supervisor->report.name, how);
    return cause;
}

static void report_exit(const struct process *process, struct error *cause)
{
    struct supervisor *supervisor = process->supervisor;
    if (supervisor->server->stopping && !process->signal && !process->exit_status) {
        server_is_serving(supervisor->server, cause);
        return;
    }
    log_error(LOG_ERROR, cause);
    supervisor->stopped_badly = supervisor->server->stopping;
}

/* Once it has exited and its last packets have been read. */
static void bury_if_ended(struct process *process)
{
    if (!process->exited || !process->control_closed)
        return;
    struct supervisor *supervisor = process->supervisor;
    struct error cause = explain_exit(process);
    if (process->retiring) {
        close_process(process);
        log_line(LOG_INFO, "Released %s, which was idle.", supervisor->report.name);
        /* Calls that came meanwhile go to a new worker. */
        if (!supervisor->errands || (server_is_serving(supervisor->server, &cause) &&
                                     supervisor_start(supervisor, &cause))) {
            flush_held_back(supervisor);
            return;
        }
    } else {
        report_exit(process, &cause);
        close_process(process);
    }
    flush_held_back(supervisor);
    leases_lose_worker(supervisor->server, &cause);
    while (supervisor->errands)
        end_errand(supervisor, &supervisor->errands, &cause, NULL, 0);
}

static void process_exited(uv_process_t *handle, int64_t exit_status, int signal)
{
    struct process *process = handle->data;
    process->exited = true;
    process->exit_status = exit_status;
    process->signal = signal;
    bury_if_ended(process);
}

/* Offers exactly the rest of the header, and then exactly the rest of the payload. */
static void offer_space(uv_handle_t *pipe, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    struct reader *reader = (struct reader *)pipe;
    size_t header = sizeof reader->packet, filled = reader->filled;
    if (filled < header)
        *buffer = uv_buf_init((char *)&reader->packet + filled, (unsigned)(header - filled));
    else
        *buffer = uv_buf_init((char *)reader->payload + (filled - header),
                              (unsigned)(header + reader->packet.payload_bytes - filled));
}

static void bytes_arrived(uv_stream_t *pipe, ssize_t count, const uv_buf_t *buffer)
{
    (void)buffer;
    struct reader *reader = (struct reader *)pipe;
    struct process *process = pipe->data;
    reader->filled += count > 0 ? (size_t)count : 0;
    bool has_header = reader->filled >= sizeof reader->packet;
    bool garbled = has_header && reader->packet.payload_bytes > MAX_MESSAGE_BYTES;
    if (garbled)
        supervisor_kill(process->supervisor);
    if (count < 0 || garbled) {
        uv_read_stop(pipe);
        process->control_closed |= reader == &process->control;
        bury_if_ended(process);
    } else if (has_header &&
               reader->filled == sizeof reader->packet + reader->packet.payload_bytes) {
        reader->filled = 0;
        if (reader == &process->control)
            take_control_packet(process, &reader->packet, reader->payload);
        else
            take_ledger_packet(process, &reader->packet, reader->payload);
    }
}

static int spawn(struct process *process, uv_loop_t *loop)
{
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): libuv's flags combine
    const uv_stdio_flags duplex = UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE;
    uv_stdio_container_t descriptors[] = {
        [STDIN_FILENO] = {.flags = UV_IGNORE},
        [STDOUT_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [CONTROL_DESCRIPTOR] = {duplex, .data.stream = (uv_stream_t *)&process->control.pipe},
        [LEDGER_DESCRIPTOR] = {duplex, .data.stream = (uv_stream_t *)&process->ledger.pipe},
        [SLOTS_DESCRIPTOR] = {UV_INHERIT_FD, .data.fd = process->supervisor->slots_file},
        /* Sharing the lock keeps a new daemon out while an orphaned worker is still parking. */
        [LOCK_DESCRIPTOR] = {UV_INHERIT_FD, .data.fd = process->supervisor->server->store.lock},
    };
    uv_pipe_init(loop, &process->control.pipe, false);
    uv_pipe_init(loop, &process->ledger.pipe, false);
    process->handle.data = process->control.pipe.data = process->ledger.pipe.data = process;
    process->open_handles = 3;
    /* This very binary, even if the file has been replaced since. */
    uv_process_options_t options = {.exit_cb = process_exited,
                                    .file = "/proc/self/exe",
                                    .args = (char *[]){"recurd", "worker", NULL},
                                    .stdio_count = COUNT_OF(descriptors),
                                    .stdio = descriptors};
    return uv_spawn(loop, &process->handle, &options);
}

bool supervisor_start(struct supervisor *supervisor, struct error *error)
{
    struct server *server = supervisor->server;
    struct charge allowance = {USE_PROCESSES, WORKER_ALLOWANCE_BYTES, 0};
    if (!ledger_reserve(&server->ledger, &supervisor->account, allowance, error))
        return false;
    struct process *process = supervisor->process = calloc(1, sizeof *process);
    if (!process) {
        ledger_release_all(&server->ledger, &supervisor->account);
        return FAIL_OUT_OF_MEMORY(error);
    }
    process->supervisor = supervisor;
    int status = spawn(process, &server->loop);
    if (status != 0) {
        close_process(process);
        return FAIL(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                    "Cannot start a worker: %s", uv_strerror(status));
    }
    uv_read_start((uv_stream_t *)&process->control.pipe, offer_space, bytes_arrived);
    uv_read_start((uv_stream_t *)&process->ledger.pipe, offer_space, bytes_arrived);
    write_packet(process,
                 (struct packet){PACKET_START, .payload_bytes = sizeof server->settings.worker},
                 &server->settings.worker);
    return true;
}

bool supervisor_ask(struct supervisor *supervisor, struct errand *errand, struct lease *lease,
                    struct packet packet, const void *payload, struct error *error)
{
    lease->errands++;
    if (!server_is_serving(supervisor->server, error) ||
        (!supervisor->process && !supervisor_start(supervisor, error))) {
        lease_end_errand(supervisor->server, lease);
        return false;
    }
    errand->call = packet.call = ++supervisor->last_call;
    errand->lease = lease;
    errand->next = supervisor->errands;
    supervisor->errands = errand;
    packet.workspace = lease->id;
    write_packet(supervisor->process, packet, payload);
    return true;
}

void supervisor_tell(struct supervisor *supervisor, const struct errand *errand,
                     struct packet packet)
{
    packet.call = errand->call;
    if (supervisor->process)
        write_packet(supervisor->process, packet, NULL);
}

void supervisor_release_if_idle(struct supervisor *supervisor)
{
    struct server *server = supervisor->server;
    struct process *process = supervisor->process;
    uint64_t patience = server->settings.idle_milliseconds;
    if (!process || !process->ready || process->retiring || supervisor->errands ||
        uv_now(&server->loop) - supervisor->used_at < patience)
        return;
    /* A workspace that cannot be parked keeps the worker, and is tried again as late. */
    if (leases_park_idle(server, patience) > 0)
        return;
    supervisor_stop(supervisor, false);
    process->retiring = true;
}

void supervisor_stop(struct supervisor *supervisor, bool discard)
{
    if (supervisor->process)
        write_packet(supervisor->process, (struct packet){PACKET_STOP, .discard = discard}, NULL);
}

void supervisor_kill(struct supervisor *supervisor)
{
    if (supervisor->process && !supervisor->process->exited)
        uv_process_kill(&supervisor->process->handle, SIGKILL);
}
