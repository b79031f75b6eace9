#include "support.h"

#include <fcntl.h>
#include <grpc/byte_buffer.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MESSAGE_BYTES (32 * KIB)
#define MAX_UNREAD_BYTES (2 * MIB)
#define STREAMS 32

int start_grpc(void **state)
{
    (void)state;
    grpc_init();
    return 0;
}

int stop_grpc(void **state)
{
    (void)state;
    grpc_shutdown();
    return 0;
}

static grpc_event next_event(grpc_completion_queue *queue, int milliseconds)
{
    gpr_timespec wait = gpr_time_from_millis(milliseconds, GPR_TIMESPAN);
    return grpc_completion_queue_next(queue, gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), wait),
                                      NULL);
}

void queue_close(grpc_completion_queue *queue)
{
    grpc_completion_queue_shutdown(queue);
    assert_int_equal(next_event(queue, LONG_WAIT_MILLISECONDS).type, GRPC_QUEUE_SHUTDOWN);
    grpc_completion_queue_destroy(queue);
}

struct server server_create(struct setting setting)
{
    grpc_arg arguments[] = {
        {GRPC_ARG_INTEGER, "grpc.http2.lookahead_bytes", .value.integer = LOOKAHEAD_BYTES},
        {GRPC_ARG_INTEGER, (char *)setting.name, .value.integer = setting.value},
    };
    struct server server = {
        grpc_server_create(&(grpc_channel_args){setting.name ? 2 : 1, arguments}, NULL),
        grpc_completion_queue_create_for_next(NULL)};
    grpc_server_register_completion_queue(server.grpc, server.queue, NULL);
    return server;
}

struct server server_start(struct setting setting)
{
    struct server server = server_create(setting);
    grpc_server_start(server.grpc);
    return server;
}

bool server_await(struct server server, int milliseconds)
{
    grpc_event event = next_event(server.queue, milliseconds);
    assert_true(event.type == GRPC_QUEUE_TIMEOUT || event.success);
    return event.type == GRPC_OP_COMPLETE;
}

void server_stop(struct server server)
{
    grpc_server_shutdown_and_notify(server.grpc, server.queue, NULL);
    grpc_server_cancel_all_calls(server.grpc);
    assert_true(server_await(server, LONG_WAIT_MILLISECONDS));
    grpc_server_destroy(server.grpc);
    queue_close(server.queue);
}

struct pair pair_open(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    return (struct pair){ends[0], ends[1]};
}

void give_plainly(grpc_server *server, int socket)
{
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    grpc_server_add_channel_from_fd(server, socket, credentials);
    grpc_server_credentials_release(credentials);
}

grpc_channel *channel_over(int socket)
{
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create_from_fd("pair", socket, credentials, NULL);
    grpc_channel_credentials_release(credentials);
    return channel;
}

grpc_call *call_start(grpc_channel *channel, grpc_completion_queue *queue)
{
    grpc_call *call = grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, queue,
                                               grpc_slice_from_static_string("/test/Test"), NULL,
                                               gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_op headers = {.op = GRPC_OP_SEND_INITIAL_METADATA};
    assert_int_equal(grpc_call_start_batch(call, &headers, 1, NULL, NULL), GRPC_CALL_OK);
    assert_int_equal(next_event(queue, LONG_WAIT_MILLISECONDS).type, GRPC_OP_COMPLETE);
    return call;
}

bool can_client_write_after_end(socket_giver *give)
{
    struct server server = server_start((struct setting){0});
    struct pair pair = pair_open();
    give(server.grpc, dup(pair.socket));
    /* An older protocol is the quickest way to have gRPC end a connection. */
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    assert_int_equal(write(pair.client, request, sizeof request), sizeof request);
    struct pollfd end = {pair.client, .events = POLLRDHUP};
    assert_int_equal(poll(&end, 1, LONG_WAIT_MILLISECONDS), 1);
    server_stop(server);
    bool can_write = send(pair.client, "", 1, MSG_NOSIGNAL) == 1;
    close(pair.socket);
    close(pair.client);
    return can_write;
}

/* Sends until flow control stops it, or `limit` bytes have gone. */
static size_t fill_stream(grpc_call *call, grpc_completion_queue *queue, size_t limit)
{
    static const char zeros[MESSAGE_BYTES];
    grpc_slice slice = grpc_slice_from_static_buffer(zeros, sizeof zeros);
    size_t sent = 0;
    for (; sent < limit; sent += sizeof zeros) {
        grpc_byte_buffer *message = grpc_raw_byte_buffer_create(&slice, 1);
        grpc_op send = {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = message};
        assert_int_equal(grpc_call_start_batch(call, &send, 1, NULL, NULL), GRPC_CALL_OK);
        grpc_event event = next_event(queue, 3 * SHORT_WAIT_MILLISECONDS);
        if (event.type == GRPC_QUEUE_TIMEOUT) {
            grpc_call_cancel(call, NULL);
            assert_int_equal(next_event(queue, LONG_WAIT_MILLISECONDS).type, GRPC_OP_COMPLETE);
        }
        grpc_byte_buffer_destroy(message);
        if (event.type == GRPC_QUEUE_TIMEOUT)
            break;
        assert_true(event.success);
    }
    return sent;
}

/* Fills the streams, each on its own connection, and then drops them. */
static size_t fill_streams(struct server server, size_t count)
{
    grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);
    grpc_channel *channels[STREAMS];
    grpc_call *calls[STREAMS];
    size_t sent = 0;
    for (size_t i = 0; i < count; i++) {
        struct pair pair = pair_open();
        give_plainly(server.grpc, pair.socket);
        channels[i] = channel_over(pair.client);
        calls[i] = call_start(channels[i], queue);
        sent += fill_stream(calls[i], queue, MAX_UNREAD_BYTES);
    }
    for (size_t i = 0; i < count; i++) {
        grpc_call_unref(calls[i]);
        grpc_channel_destroy(channels[i]);
    }
    queue_close(queue);
    return sent;
}

size_t bytes_buffered_unread(struct setting setting)
{
    struct server server = server_start(setting);
    size_t sent = fill_streams(server, 1);
    server_stop(server);
    return sent;
}

struct results {
    size_t values[2];
};

/* Runs an experiment in a child, which writes its results to the memory that it is given. */
static struct results in_child(void (*experiment)(void (*hook)(void), size_t *results),
                               void (*hook)(void))
{
    size_t *results =
        mmap(NULL, 2 * sizeof *results, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(results, MAP_FAILED);
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", true);
        experiment(hook, results);
        _exit(EXIT_SUCCESS);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    struct results copy = {{results[0], results[1]}};
    munmap(results, 2 * sizeof *results);
    return copy;
}

static size_t count_arenas(void)
{
    char *text;
    size_t bytes, count = 0;
    FILE *report = open_memstream(&text, &bytes);
    malloc_info(0, report);
    fclose(report);
    for (const char *at = text; (at = strstr(at, "<heap nr=")); at++)
        count++;
    free(text);
    return count;
}

/* A completion queue of this kind calls back on one of gRPC's threads. */
struct stack_probe {
    grpc_completion_queue_functor functor;
    sem_t done;
    size_t bytes;
};

static void note_stack(grpc_completion_queue_functor *functor, int ok)
{
    (void)ok;
    struct stack_probe *probe = (struct stack_probe *)functor;
    pthread_attr_t attributes;
    assert_int_not_equal(syscall(SYS_gettid), getpid());
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &probe->bytes);
    pthread_attr_destroy(&attributes);
    sem_post(&probe->done);
}

static void run_threads(void (*before)(void), size_t *results)
{
    /* The usual default, whatever ulimit -s says here. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 * MIB);
    pthread_setattr_default_np(&attributes);
    if (before)
        before();
    grpc_init();
    fill_streams(server_start((struct setting){0}), 4);
    struct stack_probe probe = {.functor.functor_run = note_stack};
    sem_init(&probe.done, 0, 0);
    grpc_completion_queue_shutdown(grpc_completion_queue_create_for_callback(&probe.functor, NULL));
    sem_wait(&probe.done);
    results[0] = probe.bytes;
    results[1] = count_arenas();
}

struct thread_memory measure_thread_memory(void (*before)(void))
{
    struct results results = in_child(run_threads, before);
    return (struct thread_memory){results.values[0], results.values[1]};
}

static size_t resident_bytes(void)
{
    char text[256] = "";
    int file = open("/proc/self/statm", O_RDONLY);
    assert_true(read(file, text, sizeof text - 1) > 0);
    close(file);
    char *second;
    strtoull(text, &second, 10);
    return strtoull(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static void (*before_buffering)(void);

static void buffer_and_free(void (*after)(void), size_t *results)
{
    if (before_buffering)
        before_buffering();
    grpc_init();
    struct server server = server_start((struct setting){0});
    fill_streams(server, 1);
    size_t before = resident_bytes();
    assert_int_equal(fill_streams(server, STREAMS), STREAMS * MAX_UNREAD_BYTES);
    server_stop(server);
    /* gRPC's threads free the last of it in their own time. */
    usleep(SHORT_WAIT_MILLISECONDS * 1000);
    if (after)
        after();
    results[0] = GREATER(resident_bytes(), before) - before;
}

size_t bytes_retained(void (*before)(void), void (*after)(void))
{
    before_buffering = before;
    return in_child(buffer_and_free, after).values[0];
}

static void provoke_log(void (*before)(void), size_t *results)
{
    dup2(memfd_create("log", 0), STDERR_FILENO);
    unsetenv("GRPC_VERBOSITY");
    if (before)
        before();
    grpc_init();
    grpc_ssl_pem_key_cert_pair pair = {"no PEM", "no PEM"};
    grpc_server_add_http2_port(server_create((struct setting){0}).grpc, "unix:/dev/null/socket",
                               grpc_ssl_server_credentials_create(NULL, &pair, 1, false, NULL));
    results[0] = (size_t)lseek(STDERR_FILENO, 0, SEEK_END);
}

size_t bytes_logged(void (*before)(void))
{
    return in_child(provoke_log, before).values[0];
}
