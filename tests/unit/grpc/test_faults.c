/* Each test asserts that the plain library still has a fault or a gap. If one fails after gRPC is
 * upgraded, remove it, and the workaround that src/server/transport/grpc_workarounds.h names. */
#include "support.h"

#include <grpc/support/alloc.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* The sanitizers have an allocator of their own. */
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__
static void each_thread_takes_a_default_stack_and_an_arena(void **state)
{
    (void)state;
    struct thread_memory memory = measure_thread_memory(NULL);
    assert_int_equal(memory.stack_bytes, 8 * MIB);
    assert_uint_in_range(memory.arenas, 3, SIZE_MAX);
}

static void freed_buffers_stay_resident(void **state)
{
    (void)state;
    assert_uint_in_range(bytes_retained(NULL, NULL), 16 * MIB, SIZE_MAX);
}
#endif

static void it_logs_to_standard_error(void **state)
{
    (void)state;
    assert_int_not_equal(bytes_logged(NULL), 0);
}

static void a_client_cannot_write_to_an_ended_connection(void **state)
{
    (void)state;
    assert_false(can_client_write_after_end(give_plainly));
}

static void an_unread_stream_buffers_more_than_the_lookahead(void **state)
{
    (void)state;
    assert_uint_in_range(bytes_buffered_unread((struct setting){0}), 8 * LOOKAHEAD_BYTES, SIZE_MAX);
}

static void calls_on_two_connections_have_one_peer(void **state)
{
    (void)state;
    struct server server = server_start((struct setting){0});
    grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);
    grpc_channel *channels[2];
    char *peers[2];
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        struct pair pair = pair_open();
        give_plainly(server.grpc, pair.socket);
        channels[i] = channel_over(pair.client);
        grpc_call *sent = call_start(channels[i], queue), *received;
        grpc_call_details details;
        grpc_metadata_array headers;
        grpc_call_details_init(&details);
        grpc_metadata_array_init(&headers);
        grpc_server_request_call(server.grpc, &received, &details, &headers, server.queue,
                                 server.queue, NULL);
        assert_true(server_await(server, LONG_WAIT_MILLISECONDS));
        peers[i] = grpc_call_get_peer(received);
        grpc_call_details_destroy(&details);
        grpc_metadata_array_destroy(&headers);
        grpc_call_unref(received);
        grpc_call_unref(sent);
    }
    assert_string_equal(peers[0], peers[1]);
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        gpr_free(peers[i]);
        grpc_channel_destroy(channels[i]);
    }
    queue_close(queue);
    server_stop(server);
}

static void cancelling_does_not_end_a_blocked_write(void **state)
{
    (void)state;
    struct server server = server_start((struct setting){0});
    struct pair pair = pair_open();
    static const char filler[4096];
    while (write(pair.socket, filler, sizeof filler) > 0)
        continue;
    give_plainly(server.grpc, dup(pair.socket));
    /* By then it is writing its settings. */
    assert_false(server_await(server, SHORT_WAIT_MILLISECONDS));
    grpc_server_shutdown_and_notify(server.grpc, server.queue, NULL);
    grpc_server_cancel_all_calls(server.grpc);
    assert_false(server_await(server, SHORT_WAIT_MILLISECONDS));
    shutdown(pair.socket, SHUT_RDWR);
    assert_true(server_await(server, LONG_WAIT_MILLISECONDS));
    server_stop(server);
    close(pair.socket);
    close(pair.client);
}

static grpc_server_credentials *self_signed_credentials(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    assert_true(X509_sign(certificate, key, EVP_sha256()));
    char key_text[2048] = "", certificate_text[2048] = "";
    BIO *text = BIO_new(BIO_s_mem());
    PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL);
    BIO_read(text, key_text, sizeof key_text - 1);
    PEM_write_bio_X509(text, certificate);
    BIO_read(text, certificate_text, sizeof certificate_text - 1);
    BIO_free(text);
    X509_free(certificate);
    EVP_PKEY_free(key);
    grpc_ssl_pem_key_cert_pair pair = {key_text, certificate_text};
    return grpc_ssl_server_credentials_create(NULL, &pair, 1, false, NULL);
}

/* Closes the socket, which must not block. */
static bool shakes_hands(int socket, int milliseconds)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *session = SSL_new(context);
    SSL_set_fd(session, socket);
    int result;
    do
        result = SSL_connect(session);
    while (SSL_get_error(session, result) == SSL_ERROR_WANT_READ &&
           poll(&(struct pollfd){socket, .events = POLLIN}, 1, milliseconds) == 1);
    SSL_free(session);
    SSL_CTX_free(context);
    close(socket);
    return result == 1;
}

/* A socket in a new directory. */
struct place {
    char directory[32];
    struct sockaddr_un name;
    char target[128];
};

static struct place place_for(const char *name)
{
    struct place place = {"/tmp/recurd-grpc-XXXXXX", .name.sun_family = AF_UNIX};
    assert_non_null(mkdtemp(place.directory));
    snprintf(place.name.sun_path, sizeof place.name.sun_path, "%s/%s", place.directory, name);
    snprintf(place.target, sizeof place.target, "unix:%s", place.name.sun_path);
    return place;
}

static void place_remove(const struct place *place)
{
    unlink(place->name.sun_path);
    rmdir(place->directory);
}

static void it_does_tls_only_on_sockets_that_it_accepted(void **state)
{
    (void)state;
    struct place place = place_for("socket");
    grpc_server_credentials *credentials = self_signed_credentials();
    struct server server = server_create((struct setting){0});
    assert_true(grpc_server_add_http2_port(server.grpc, place.target, credentials));
    grpc_server_start(server.grpc);
    int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(connect(client, (struct sockaddr *)&place.name, sizeof place.name), 0);
    assert_true(shakes_hands(client, LONG_WAIT_MILLISECONDS));

    struct pair pair = pair_open();
    grpc_server_add_channel_from_fd(server.grpc, pair.socket, credentials);
    assert_false(shakes_hands(pair.client, SHORT_WAIT_MILLISECONDS));
    grpc_server_credentials_release(credentials);
    server_stop(server);
    place_remove(&place);
}

/* `spelling` is the name as a URI has it. */
static bool is_reachable(const char *name, const char *spelling, int milliseconds)
{
    struct place place = place_for(name);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&place.name, sizeof place.name), 0);
    assert_int_equal(listen(listener, 1), 0);
    snprintf(place.target, sizeof place.target, "unix:%s/%s", place.directory, spelling);
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create(place.target, credentials, NULL);
    grpc_channel_credentials_release(credentials);
    grpc_channel_check_connectivity_state(channel, true);
    bool has_come = poll(&(struct pollfd){listener, .events = POLLIN}, 1, milliseconds) == 1;
    grpc_channel_destroy(channel);
    close(listener);
    place_remove(&place);
    return has_come;
}

static void a_client_cannot_name_a_path_with_a_comma(void **state)
{
    (void)state;
    assert_true(is_reachable("a b", "a%20b", LONG_WAIT_MILLISECONDS));
    assert_false(is_reachable("a,b", "a%2Cb", SHORT_WAIT_MILLISECONDS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__
        cmocka_unit_test(each_thread_takes_a_default_stack_and_an_arena),
        cmocka_unit_test(freed_buffers_stay_resident),
#endif
        cmocka_unit_test(it_logs_to_standard_error),
        WITH_GRPC(a_client_cannot_write_to_an_ended_connection),
        WITH_GRPC(an_unread_stream_buffers_more_than_the_lookahead),
        WITH_GRPC(calls_on_two_connections_have_one_peer),
        WITH_GRPC(cancelling_does_not_end_a_blocked_write),
        WITH_GRPC(it_does_tls_only_on_sockets_that_it_accepted),
        WITH_GRPC(a_client_cannot_name_a_path_with_a_comma),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
