#include "server/transport/tls.h"

#include "base/permissions.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_CLIENT_CHAIN_BYTES (16 * KIB)
#define EXPIRY_WARNING_SECONDS (30L * 24 * 3600)

static const char renew_hint[] = "Make another with recurd certificate, and send SIGHUP.";

/* The oldest error is the cause; the rest say who passed it on. */
static const char *first_reason(void)
{
    unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason ? reason : "unknown cause";
}

static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *chosen_bytes,
                           const unsigned char *offered, unsigned offered_bytes, void *unused)
{
    (void)unused;
    const unsigned char *ours = SSL_get_app_data(session);
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_bytes, ours, 1u + ours[0],
                                        offered, offered_bytes);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* OpenSSL would otherwise ask at the terminal, and the daemon would stand still. */
// NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL's signature
static int give_no_passphrase(char *passphrase, int capacity, int is_writing, void *unused)
{
    (void)passphrase, (void)capacity, (void)is_writing, (void)unused;
    return -1;
}

static bool set_terms(SSL_CTX *context)
{
    /* No session is resumed, so each connection is judged by the files as they are now. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_max_cert_list(context, MAX_CLIENT_CHAIN_BYTES);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_default_passwd_cb(context, give_no_passphrase);
    return SSL_CTX_set_num_tickets(context, 0) &&
           SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
           SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
}

/* The key comes first: a certificate that does not match then drops it, and the check says so. */
static bool load_identity(SSL_CTX *context, const struct tls_files *files, struct error *error)
{
    if (!SSL_CTX_use_PrivateKey_file(context, files->key, SSL_FILETYPE_PEM))
        return FAIL(error, ERROR_PRECONDITION,
                    "--tls-key takes a private key in PEM, without a passphrase.",
                    "Cannot load the key %s: %s", files->key, first_reason());
    if (!SSL_CTX_use_certificate_chain_file(context, files->certificate))
        return FAIL(error, ERROR_PRECONDITION, "--tls-cert takes certificates in PEM.",
                    "Cannot load the certificate %s: %s", files->certificate, first_reason());
    return SSL_CTX_check_private_key(context) ||
           FAIL(error, ERROR_PRECONDITION, "Give the two files that were made together.",
                "The key %s does not match the certificate %s", files->key, files->certificate);
}

static bool load_client_authority(SSL_CTX *context, const char *path, struct error *error)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    /* An empty file admits nobody. To refuse it would keep the last revoked client trusted. */
    struct stat status;
    return (stat(path, &status) == 0 && status.st_size == 0) ||
           SSL_CTX_load_verify_file(context, path) ||
           FAIL(error, ERROR_PRECONDITION, "--tls-client-ca takes certificates in PEM.",
                "Cannot load the clients' certificates %s: %s", path, first_reason());
}

SSL_CTX *tls_load(const struct tls_files *files, struct error *error)
{
    const char *paths[] = {files->key, files->certificate, files->client_authority};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && !permissions_check_path(paths[i], error))
            return NULL;
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context || !set_terms(context))
        error_set(error, ERROR_INTERNAL, "Check this machine's OpenSSL configuration.",
                  "Cannot set up TLS: %s", first_reason());
    else if (load_identity(context, files, error) &&
             (!files->client_authority ||
              load_client_authority(context, files->client_authority, error)))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

SSL *tls_new_session(SSL_CTX *context, const char *protocol)
{
    SSL *session = SSL_new(context);
    if (session && SSL_set_app_data(session, protocol))
        return session;
    SSL_free(session);
    return NULL;
}

static struct short_text date_text(const ASN1_TIME *date)
{
    struct short_text result = {"an unreadable date"};
    struct tm parts;
    if (ASN1_TIME_to_tm(date, &parts))
        strftime(result.text, sizeof result.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return result;
}

bool tls_check_dates(const SSL_CTX *context, struct error *error)
{
    const X509 *certificate = SSL_CTX_get0_certificate(context);
    const ASN1_TIME *start = X509_get0_notBefore(certificate);
    const ASN1_TIME *end = X509_get0_notAfter(certificate);
    if (ASN1_TIME_cmp_time_t(start, time(NULL)) > 0)
        return FAIL(error, ERROR_PRECONDITION, "Check this machine's clock.",
                    "The daemon's certificate is not valid until %s", date_text(start).text);
    return ASN1_TIME_cmp_time_t(end, time(NULL)) >= 0 ||
           FAIL(error, ERROR_PRECONDITION, renew_hint, "The daemon's certificate expired at %s",
                date_text(end).text);
}

void tls_log_dates(const SSL_CTX *context)
{
    struct error error;
    const ASN1_TIME *end = X509_get0_notAfter(SSL_CTX_get0_certificate(context));
    if (!tls_check_dates(context, &error))
        log_error(LOG_ERROR, &error);
    else if (ASN1_TIME_cmp_time_t(end, time(NULL) + EXPIRY_WARNING_SECONDS) < 0)
        log_line(LOG_WARNING, "The daemon's certificate expires soon, at %s. %s",
                 date_text(end).text, renew_hint);
    else
        log_event(LOG_INFO, "TCP ports use TLS.", "certificate_expires", date_text(end).text, NULL);
}

bool tls_explain_failure(const SSL *session, struct error *error)
{
    static const char client_hint[] = "recurd certificate --client NAME makes one.";
    unsigned long code = ERR_peek_error();
    int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
    bool hung_up = !code || ERR_SYSTEM_ERROR(code) || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING;
    long verdict = SSL_get_verify_result(session);
    if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_HTTP_REQUEST ||
        reason == SSL_R_HTTPS_PROXY_REQUEST || reason == SSL_R_PACKET_LENGTH_TOO_LONG)
        error_set(error, ERROR_INVALID, "It needs the daemon's certificate, as ca= or RECURD_CA.",
                  "A client sent plain text to a TLS port");
    else if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        error_set(error, ERROR_INVALID, client_hint, "A client showed no certificate");
    else if (verdict != X509_V_OK)
        error_set(error, ERROR_INVALID, client_hint, "A client's certificate was refused: %s",
                  X509_verify_cert_error_string(verdict));
    else if (hung_up && !SSL_get_pending_cipher(session))
        return false;
    else if (!tls_check_dates(SSL_get_SSL_CTX(session), error))
        error_prefix(error, "A TLS handshake failed");
    else if (hung_up || reason >= SSL_AD_REASON_OFFSET)
        error_set(error, ERROR_INVALID,
                  "Check that it trusts the daemon's certificate, and uses a name that is in it.",
                  "A client broke off the TLS handshake: %s",
                  hung_up ? "it hung up" : first_reason());
    else
        error_set(error, ERROR_INVALID, "Clients need TLS 1.2 or later, and HTTP/2 for gRPC.",
                  "A TLS handshake failed: %s", first_reason());
    return true;
}

bool tls_client_name(const SSL *session, char *name, size_t capacity, struct error *error)
{
    name[0] = '\0';
    const X509 *certificate = SSL_get0_peer_certificate(session);
    if (!certificate)
        return true;
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int place = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    unsigned char *text = NULL;
    int length = 0;
    if (place >= 0 && X509_NAME_get_index_by_NID(subject, NID_commonName, place) < 0)
        length = ASN1_STRING_to_UTF8(&text,
                                     X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, place)));
    /* A name that is cut short, at its limit or at a zero byte, would be someone else's. */
    bool ok = length > 0 && text_append(name, capacity, "%.*s", length, text) &&
              strlen(name) == (size_t)length && text_is_printable(name);
    OPENSSL_free(text);
    return ok || FAIL(error, ERROR_INVALID, "recurd certificate --client NAME makes one.",
                      "A client's certificate lacks a single printable common name of up to %zu "
                      "bytes",
                      capacity - 1);
}
