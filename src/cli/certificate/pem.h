/* Self-signed certificates, and their files. None of them can sign another, so to trust one is to
 * trust that one alone, and no authority's key has to be kept. */
#ifndef RECURD_CLI_CERTIFICATE_PEM_H
#define RECURD_CLI_CERTIFICATE_PEM_H

#include "base/error.h"

#include <openssl/types.h>

struct credential {
    X509 *certificate;
    EVP_PKEY *key;
};

/* `hosts` are the daemon's names and addresses, ending with NULL; a client's has no list.
 * Free the credential even if this fails. */
bool credential_make(struct credential *credential, const char *common_name,
                     const char *const *hosts, int days, struct error *error);
void credential_free(struct credential *credential);
/* Each file is replaced whole. Only its owner can read the key. */
bool credential_save(const struct credential *credential, const char *certificate_path,
                     const char *key_path, struct error *error);

/* Takes the certificates with that common name out of a file of trusted ones, which need not
 * exist, and puts in `added`. Without one to add, there must be one to take out. */
bool trusted_replace(const char *path, const char *common_name, const X509 *added,
                     struct error *error);

#endif
