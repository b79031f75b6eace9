#ifndef RECURD_CLI_BACKUP_STEPS_H
#define RECURD_CLI_BACKUP_STEPS_H

#include "cli/backup/archive.h"

struct restored_tokens {
    const char *later_state; /* a directory whose good tokens are kept, or NULL */
    int revoked_count;
};

/* Each fills the archive with what it has copied. On failure it leaves no copy behind. */
bool backup_take(struct state_directory *state, const char *backup, struct archive *archive,
                 struct error *error);
bool backup_restore(struct state_directory *state, const char *backup, struct archive *archive,
                    struct restored_tokens *tokens, struct error *error);

/* In the database in the directory `restored`. */
bool backup_revoke_tokens(const char *restored, struct restored_tokens *tokens,
                          struct error *error);

#endif
