#ifndef RECURD_CLI_BACKUP_STEPS_H
#define RECURD_CLI_BACKUP_STEPS_H

#include "cli/archive.h"

/* Fills the archive with what it has copied. On failure it leaves no copy behind. */
typedef bool backup_step(struct store *store, const char *backup, struct archive *archive,
                         struct error *error);

backup_step backup_take, backup_restore;

#endif
