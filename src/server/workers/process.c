#include "server/workers/process.h"

#include "base/descriptors.h"
#include "server/system/restart.h"
#include "wire/validation.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct reader {
    uv_pipe_t pipe;
    size_t filled;
    struct packet packet;
    _Alignas(uint64_t) uint8_t payload[MAX_MESSAGE_BYTES];
};

/* Lives until libuv has closed its three handles. */
struct process {
    const struct process_events *events;
    void *owner;
    uv_process_t handle;
    struct reader control, ledger;
    int open_handles;
    bool exited, control_closed, awaits_answer;
    int exit_status, signal;
};

int process_id(const struct process *process)
{
    return process->handle.pid;
}

void process_kill(struct process *process)
{
    if (!process->exited)
        uv_process_kill(&process->handle, SIGKILL);
}

static struct outgoing *join_parts(const void *head, size_t head_bytes, const void *tail,
                                   size_t tail_bytes)
{
    struct outgoing *outgoing = malloc(sizeof *outgoing + head_bytes + tail_bytes);
    if (!outgoing) {
        restart_if_exhausted();
        return NULL;
    }
    *outgoing = (struct outgoing){.length = head_bytes + tail_bytes};
    memcpy(outgoing->bytes, head, head_bytes);
    if (tail)
        memcpy(outgoing->bytes + head_bytes, tail, tail_bytes);
    return outgoing;
}

struct outgoing *outgoing_packet(struct packet packet, const void *payload)
{
    return join_parts(&packet, sizeof packet, payload, packet.payload_bytes);
}

static void free_outgoing(uv_write_t *request, int status)
{
    (void)status;
    free(request);
}

static void write_outgoing(struct process *process, struct reader *to, struct outgoing *outgoing)
{
    if (outgoing) {
        uv_buf_t buffer = uv_buf_init(outgoing->bytes, (unsigned)outgoing->length);
        if (uv_write(&outgoing->request, (uv_stream_t *)&to->pipe, &buffer, 1, free_outgoing) == 0)
            return;
    }
    if (!outgoing) {
        struct error cause;
        (void)FAIL_OUT_OF_MEMORY(&cause);
        process->events->on_fault(process->owner, &cause);
    }
    free(outgoing);
    process_kill(process);
}

static void write_parts(struct process *process, struct reader *to, const void *head,
                        size_t head_bytes, const void *tail, size_t tail_bytes)
{
    uv_buf_t parts[] = {{(char *)head, head_bytes}, {(char *)tail, tail_bytes}};
    int written = uv_try_write((uv_stream_t *)&to->pipe, parts, tail_bytes > 0 ? 2 : 1);
    size_t done = written > 0 ? (size_t)written : 0;
    if (done == head_bytes + tail_bytes)
        return;
    struct outgoing *rest = join_parts(head, head_bytes, tail, tail_bytes);
    if (rest) {
        rest->length -= done;
        memmove(rest->bytes, rest->bytes + done, rest->length);
    }
    write_outgoing(process, to, rest);
}

void process_write(struct process *process, struct outgoing *outgoing)
{
    write_outgoing(process, &process->control, outgoing);
}

void process_send(struct process *process, struct packet packet, const void *payload)
{
    write_parts(process, &process->control, &packet, sizeof packet, payload, packet.payload_bytes);
}

static bool take_packet(struct process *process, struct reader *from)
{
    bool is_control = from == &process->control;
    if (!packet_is_valid(is_control ? CONTROL_DESCRIPTOR : LEDGER_DESCRIPTOR, &from->packet,
                         from->payload))
        return false;
    if (is_control)
        return process->events->on_control(process->owner, &from->packet, from->payload);
    if (process->awaits_answer)
        return false;
    process->awaits_answer = true;
    return process->events->on_ledger(process->owner, &from->packet, from->payload);
}

void process_answer(struct process *process, const struct error *answer)
{
    process->awaits_answer = false;
    write_parts(process, &process->ledger, answer, sizeof *answer, NULL, 0);
}

/* The worker has read every earlier answer, so libuv holds nothing that this could overtake. */
void process_answer_with(struct process *process, int descriptor)
{
    const struct error granted = {.code = ERROR_NONE};
    uv_os_fd_t socket;
    process->awaits_answer = false;
    if (uv_fileno((uv_handle_t *)&process->ledger.pipe, &socket) != 0 ||
        !send_with_descriptor(socket, &granted, sizeof granted, descriptor))
        process_answer(process, &granted);
}

bool process_awaits_answer(const struct process *process)
{
    return process->awaits_answer;
}

static void handle_closed(uv_handle_t *handle)
{
    struct process *process = handle->data;
    if (--process->open_handles == 0)
        free(process);
}

static void close_process(struct process *process)
{
    uv_close((uv_handle_t *)&process->handle, handle_closed);
    uv_close((uv_handle_t *)&process->control.pipe, handle_closed);
    uv_close((uv_handle_t *)&process->ledger.pipe, handle_closed);
}

static void reap_if_ended(struct process *process)
{
    if (!process->exited || !process->control_closed)
        return;
    close_process(process);
    process->events->on_end(process->owner, process->exit_status, process->signal);
}

static void process_exited(uv_process_t *handle, int64_t exit_status, int signal)
{
    struct process *process = handle->data;
    process->exited = true;
    process->exit_status = (int)exit_status;
    process->signal = signal;
    reap_if_ended(process);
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

static void give_up_on_garbled(struct process *process)
{
    struct error cause;
    error_set(&cause, ERROR_ABORTED, "Check the GPU's driver, and the machine's memory.",
              "What it sent to the server was garbled");
    process->events->on_fault(process->owner, &cause);
    process_kill(process);
    uv_read_stop((uv_stream_t *)&process->control.pipe);
    uv_read_stop((uv_stream_t *)&process->ledger.pipe);
    process->control_closed = true;
    reap_if_ended(process);
}

static void bytes_arrived(uv_stream_t *pipe, ssize_t count, const uv_buf_t *buffer)
{
    (void)buffer;
    struct reader *reader = (struct reader *)pipe;
    struct process *process = pipe->data;
    if (count < 0) {
        uv_read_stop(pipe);
        process->control_closed |= reader == &process->control;
        reap_if_ended(process);
        return;
    }
    reader->filled += (size_t)count;
    if (reader->filled < sizeof reader->packet)
        return;
    bool is_whole = reader->filled == sizeof reader->packet + reader->packet.payload_bytes;
    reader->filled = is_whole ? 0 : reader->filled;
    if (reader->packet.payload_bytes > MAX_MESSAGE_BYTES ||
        (is_whole && !take_packet(process, reader)))
        give_up_on_garbled(process);
}

static int spawn(struct process *process, uv_loop_t *loop, int slots_file, int lock_file)
{
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): libuv's flags combine
    const uv_stdio_flags duplex = UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE;
    uv_stdio_container_t descriptors[] = {
        [STDIN_FILENO] = {.flags = UV_IGNORE},
        [STDOUT_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [CONTROL_DESCRIPTOR] = {duplex, .data.stream = (uv_stream_t *)&process->control.pipe},
        [LEDGER_DESCRIPTOR] = {duplex, .data.stream = (uv_stream_t *)&process->ledger.pipe},
        [SLOTS_DESCRIPTOR] = {UV_INHERIT_FD, .data.fd = slots_file},
        /* Sharing the lock keeps a new daemon out while an orphaned worker is still parking. */
        [LOCK_DESCRIPTOR] = {UV_INHERIT_FD, .data.fd = lock_file},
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

struct process *process_start(uv_loop_t *loop, int slots_file, int lock_file,
                              const struct process_events *events, void *owner, struct error *error)
{
    struct process *process = calloc(1, sizeof *process);
    if (!process) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    process->events = events;
    process->owner = owner;
    int status = spawn(process, loop, slots_file, lock_file);
    if (status != 0) {
        close_process(process);
        error_set(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                  "Cannot start a worker: %s", uv_strerror(status));
        return NULL;
    }
    uv_read_start((uv_stream_t *)&process->control.pipe, offer_space, bytes_arrived);
    uv_read_start((uv_stream_t *)&process->ledger.pipe, offer_space, bytes_arrived);
    return process;
}
