#include "c/credentials.h"

#include "base/permissions.h"
#include "base/util.h"

/* Debian 12's gRPC 1.51 declares the insecure credentials in the second, and 1.83 in the first. */
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#else
#include <grpc/grpc_security.h>
#endif
#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PEM_BYTES MIB

/* Leaves `text` NULL for no path. The caller frees it, even after a failure. */
static bool read_pem(const char *path, char **text, struct recurd_error **error)
{
    static const char remedy[] = "Name a PEM file that you can read.";
    if (!path)
        return true;
    struct error flaw;
    if (!permissions_check_file(path, &flaw))
        return REFUSE(error, RECURD_PERMISSION_DENIED, flaw.hint, "%s", flaw.statement);
    *text = calloc(1, MAX_PEM_BYTES + 1);
    if (!*text)
        return REFUSE_OUT_OF_MEMORY(error);
    FILE *file = fopen(path, "re");
    size_t bytes = file ? fread(*text, 1, MAX_PEM_BYTES, file) : 0;
    bool ok = (file && !ferror(file)) ||
              REFUSE(error, RECURD_INVALID_ARGUMENT, remedy, "Cannot read %s: %m", path);
    if (file)
        fclose(file);
    return ok && (bytes < MAX_PEM_BYTES ||
                  REFUSE(error, RECURD_INVALID_ARGUMENT, remedy, "%s has 1 MiB or more", path));
}

static X509 *parse_certificate(const char *path, const char *text, struct recurd_error **error)
{
    BIO *source = BIO_new_mem_buf(text, -1);
    X509 *certificate = source ? PEM_read_bio_X509(source, NULL, NULL, "") : NULL;
    BIO_free(source);
    if (!certificate)
        (void)REFUSE(error, RECURD_INVALID_ARGUMENT,
                     "Name a PEM file with a line that says BEGIN CERTIFICATE.",
                     "%s holds no certificate", path);
    return certificate;
}

static bool check_authority(const char *path, const char *text, struct recurd_error **error)
{
    X509 *certificate = parse_certificate(path, text, error);
    X509_free(certificate);
    return certificate != NULL;
}

/* gRPC would only say that it failed to make a channel. */
static bool check_pair(const struct recurd_options *options, const char *chain,
                       const char *key_text, struct recurd_error **error)
{
    X509 *certificate = parse_certificate(options->cert_file, chain, error);
    BIO *source = BIO_new_mem_buf(key_text, -1);
    EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, NULL, "") : NULL;
    bool ok = certificate && ((key && X509_check_private_key(certificate, key) == 1) ||
                              REFUSE(error, RECURD_INVALID_ARGUMENT,
                                     "Name the PEM key, with no passphrase, that was made with it.",
                                     "%s does not hold the key of the certificate %s",
                                     options->key_file, options->cert_file));
    EVP_PKEY_free(key);
    BIO_free(source);
    X509_free(certificate);
    return ok;
}

static grpc_channel_credentials *load_tls(const struct recurd_options *options,
                                          struct recurd_error **error)
{
    char *roots = NULL, *chain = NULL, *key = NULL;
    ERR_set_mark();
    bool ok = (!options->cert_file == !options->key_file ||
               REFUSE(error, RECURD_INVALID_ARGUMENT, "Give both, or neither.",
                      "A client's certificate and its key go together")) &&
              read_pem(options->ca_file, &roots, error) &&
              read_pem(options->cert_file, &chain, error) &&
              read_pem(options->key_file, &key, error) &&
              (!roots || check_authority(options->ca_file, roots, error)) &&
              (!key || check_pair(options, chain, key, error));
    ERR_pop_to_mark();
    grpc_ssl_pem_key_cert_pair pair = {key, chain};
    grpc_channel_credentials *credentials =
        ok ? grpc_ssl_credentials_create(roots, key ? &pair : NULL, NULL, NULL) : NULL;
    if (key)
        explicit_bzero(key, strlen(key));
    free(roots);
    free(chain);
    free(key);
    return credentials;
}

grpc_channel_credentials *credentials_create(const struct recurd_options *options, bool uses_tls,
                                             struct recurd_error **error)
{
    return uses_tls ? load_tls(options, error) : grpc_insecure_credentials_create();
}
