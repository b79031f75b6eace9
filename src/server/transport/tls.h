/* The daemon's certificate, and what it asks of its clients'. */
#ifndef RECURD_SERVER_TRANSPORT_TLS_H
#define RECURD_SERVER_TRANSPORT_TLS_H

#include "server/config/settings.h"

#include <openssl/types.h>

/* As ALPN has them: a length, and a name. */
#define TLS_HTTP_2 "\002h2"
#define TLS_HTTP_1 "\010http/1.1"

/* Reads the files. Free it with SSL_CTX_free; connections keep it alive for themselves. */
SSL_CTX *tls_load(const struct tls_files *files, struct error *error);
/* `protocol` is one of those above. NULL if there is no memory. */
SSL *tls_new_session(SSL_CTX *context, const char *protocol);
/* Fails if clients would refuse the certificate today. */
bool tls_check_dates(const SSL_CTX *context, struct error *error);
/* Says how long the certificate lasts, the louder the sooner it ends. */
void tls_log_dates(const SSL_CTX *context);

/* Why a handshake has just failed. False if the client only hung up, as a port's monitor does. */
bool tls_explain_failure(const SSL *session, struct error *error);
/* The common name of the client's certificate; empty if none was asked for. */
bool tls_client_name(const SSL *session, char *name, size_t capacity, struct error *error);

#endif
