#include "cli/certificate/pem.h"

#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SERIAL_BITS 127
/* For clients whose clocks are behind. */
#define BACKDATED_SECONDS (24L * 3600)

static bool add_extension(X509 *certificate, int kind, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, certificate, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, kind, value);
    bool ok = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return ok;
}

static bool add_hosts(X509 *certificate, const char *const *hosts)
{
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    bool ok = names != NULL;
    for (; ok && *hosts; hosts++) {
        GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_IPADD, *hosts, 0);
        if (!name)
            name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_DNS, *hosts, 0);
        ok = name && sk_GENERAL_NAME_push(names, name) > 0;
    }
    ok = ok && X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0) == 1;
    GENERAL_NAMES_free(names);
    return ok;
}

static bool set_serial(X509 *certificate)
{
    BIGNUM *serial = BN_new();
    bool ok = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
    BN_free(serial);
    return ok;
}

bool credential_make(struct credential *credential, const char *common_name,
                     const char *const *hosts, int days, struct error *error)
{
    X509 *made = credential->certificate = X509_new();
    credential->key = EVP_EC_gen("P-256");
    bool ok = made && credential->key && X509_set_version(made, X509_VERSION_3) &&
              set_serial(made) && X509_set_pubkey(made, credential->key) &&
              X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_UTF8,
                                         (const unsigned char *)common_name, -1, -1, 0) &&
              X509_set_issuer_name(made, X509_get_subject_name(made)) &&
              X509_gmtime_adj(X509_getm_notBefore(made), -BACKDATED_SECONDS) &&
              X509_time_adj_ex(X509_getm_notAfter(made), days, 0, NULL) &&
              add_extension(made, NID_basic_constraints, "critical,CA:FALSE") &&
              add_extension(made, NID_ext_key_usage, hosts ? "serverAuth" : "clientAuth") &&
              add_extension(made, NID_subject_key_identifier, "hash") &&
              add_extension(made, NID_authority_key_identifier, "keyid:always") &&
              (!hosts || add_hosts(made, hosts)) && X509_sign(made, credential->key, EVP_sha256());
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    return ok || FAIL(error, ERROR_INTERNAL, "Check this machine's OpenSSL configuration.",
                      "Cannot make a certificate: %s", reason ? reason : "unknown cause");
}

void credential_free(struct credential *credential)
{
    X509_free(credential->certificate);
    EVP_PKEY_free(credential->key);
}

/* A file that is replaced keeps its owner, who may be the daemon's user and not the admin. */
static bool save(const char *path, BIO *text, mode_t mode, struct error *error)
{
    char partial[PATH_MAX] = "", *bytes = NULL;
    long length = BIO_get_mem_data(text, &bytes);
    errno = ENAMETOOLONG;
    int file = text_append(partial, sizeof partial, "%s.XXXXXX", path) ? mkstemp(partial) : -1;
    struct stat old;
    bool ok =
        file >= 0 &&
        (geteuid() != 0 || stat(path, &old) != 0 || fchown(file, old.st_uid, old.st_gid) == 0) &&
        fchmod(file, mode) == 0 && write_all(file, bytes, (size_t)length) && fsync(file) == 0 &&
        rename(partial, path) == 0;
    if (!ok)
        error_set(error, ERROR_PRECONDITION, "Choose another --dir, or free some space.",
                  "Cannot write %s: %s", path, strerror(errno));
    if (file >= 0 && !ok)
        unlink(partial);
    if (file >= 0)
        close(file);
    return ok;
}

bool credential_save(const struct credential *credential, const char *certificate_path,
                     const char *key_path, struct error *error)
{
    BIO *key = BIO_new(BIO_s_secmem()), *certificate = BIO_new(BIO_s_mem());
    bool ok = (key && certificate && PEM_write_bio_X509(certificate, credential->certificate) &&
               PEM_write_bio_PrivateKey(key, credential->key, NULL, NULL, 0, NULL, NULL)) ||
              FAIL_OUT_OF_MEMORY(error);
    ok = ok && save(key_path, key, 0600, error) && save(certificate_path, certificate, 0644, error);
    BIO_free(key);
    BIO_free(certificate);
    return ok;
}

static struct short_text common_name_of(const X509 *certificate)
{
    struct short_text name = {""};
    X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name.text,
                              sizeof name.text);
    text_make_printable(name.text);
    return name;
}

static bool append_trusted(BIO *text, const X509 *certificate)
{
    return BIO_printf(text, "# %s\n", common_name_of(certificate).text) > 0 &&
           PEM_write_bio_X509(text, certificate);
}

static bool copy_others(const char *path, const char *common_name, BIO *text, bool *was_there,
                        struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT || FAIL(error, ERROR_PRECONDITION, "Check its permissions.",
                                       "Cannot read %s: %s", path, strerror(errno));
    bool ok = true;
    for (X509 *next; ok && (next = PEM_read_X509(file, NULL, NULL, NULL)); X509_free(next)) {
        if (strcmp(common_name_of(next).text, common_name) == 0)
            *was_there = true;
        else
            ok = append_trusted(text, next);
    }
    ok = ok && !ferror(file);
    fclose(file);
    return (ok && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) ||
           FAIL(error, ERROR_INVALID, "Remove that certificate from it.",
                "%s holds a certificate that cannot be read", path);
}

bool trusted_replace(const char *path, const char *common_name, const X509 *added,
                     struct error *error)
{
    BIO *text = BIO_new(BIO_s_mem());
    bool was_there = false;
    bool ok = (text || FAIL_OUT_OF_MEMORY(error)) &&
              copy_others(path, common_name, text, &was_there, error);
    if (ok && added)
        ok = append_trusted(text, added) || FAIL_OUT_OF_MEMORY(error);
    else if (ok && !was_there)
        ok = FAIL(error, ERROR_NOT_FOUND, "Check the name, and --dir.",
                  "%s has no certificate for %s", path, common_name);
    ok = ok && save(path, text, 0644, error);
    BIO_free(text);
    return ok;
}
