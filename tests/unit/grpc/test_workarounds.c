/* The experiments of test_faults.c, with the workarounds in place. */
#include "support.h"

#include "server/transport/grpc_workarounds.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

/* The sanitizers have an allocator of their own. */
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__
static void threads_take_small_stacks_and_share_arenas(void **state)
{
    (void)state;
    struct thread_memory memory = measure_thread_memory(workaround_limit_thread_memory);
    assert_int_equal(memory.stack_bytes, 512 * KIB);
    assert_uint_in_range(memory.arenas, 1, 2);
}

static void freed_buffers_are_released(void **state)
{
    (void)state;
    size_t bytes = bytes_retained(workaround_limit_thread_memory, workaround_release_freed_buffers);
    assert_uint_in_range(bytes, 0, 4 * MIB);
}
#endif

static void nothing_is_logged(void **state)
{
    (void)state;
    assert_int_equal(bytes_logged(workaround_silence_log), 0);
}

static void an_unread_stream_buffers_only_the_lookahead(void **state)
{
    (void)state;
    size_t bytes = bytes_buffered_unread((struct setting)WORKAROUND_FIXED_WINDOWS);
    assert_uint_in_range(bytes, 1, LOOKAHEAD_BYTES);
}

static void a_client_can_write_to_an_ended_connection(void **state)
{
    (void)state;
    assert_true(can_client_write_after_end(workaround_serve_socket));
}

/* Closes the pair. */
static void assert_shuts_both_ways(struct pair pair)
{
    assert_int_equal(shutdown(pair.socket, SHUT_RDWR), 0);
    assert_int_equal(send(pair.client, "", 1, MSG_NOSIGNAL), -1);
    assert_int_equal(errno, EPIPE);
    close(pair.socket);
    close(pair.client);
}

static void other_sockets_shut_both_ways(void **state)
{
    (void)state;
    assert_shuts_both_ways(pair_open());
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(shutdown(ends[0], SHUT_RDWR), -1);
    assert_int_equal(errno, ENOTSOCK);
    close(ends[0]);
    close(ends[1]);
}

static void the_callers_duplicate_shuts_both_ways(void **state)
{
    (void)state;
    struct server server = server_start((struct setting){0});
    struct pair pair = pair_open();
    workaround_serve_socket(server.grpc, dup(pair.socket));
    assert_shuts_both_ways(pair);
    server_stop(server);
}

static void a_socket_that_reuses_the_number_shuts_both_ways(void **state)
{
    (void)state;
    const int number = 500;
    struct server server = server_start((struct setting){0});
    struct pair first = pair_open(), second = pair_open();
    assert_int_equal(fcntl(first.socket, F_DUPFD, number), number);
    workaround_serve_socket(server.grpc, number);
    server_stop(server);
    for (int i = 0; fcntl(number, F_GETFD) >= 0; i++) {
        assert_true(i < LONG_WAIT_MILLISECONDS);
        usleep(1000);
    }
    assert_int_equal(fcntl(second.socket, F_DUPFD, number), number);
    assert_shuts_both_ways((struct pair){number, second.client});
    close(second.socket);
    close(first.socket);
    close(first.client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__
        cmocka_unit_test(threads_take_small_stacks_and_share_arenas),
        cmocka_unit_test(freed_buffers_are_released),
#endif
        cmocka_unit_test(nothing_is_logged),
        WITH_GRPC(an_unread_stream_buffers_only_the_lookahead),
        WITH_GRPC(a_client_can_write_to_an_ended_connection),
        cmocka_unit_test(other_sockets_shut_both_ways),
        WITH_GRPC(the_callers_duplicate_shuts_both_ways),
        WITH_GRPC(a_socket_that_reuses_the_number_shuts_both_ways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
