/* Deletes the files that the database does not name, which a crash can leave behind. */
#ifndef RECURD_SERVER_STORAGE_STRAY_FILES_H
#define RECURD_SERVER_STORAGE_STRAY_FILES_H

#include "base/directories.h"
#include "server/storage/database.h"

/* Calls `remove_if_stray` for each file in the directory, unless a new database has found files
 * there. Those may be all that is left of a damaged one's, so the directory is marked, and is
 * spared until the mark is deleted. */
void sweep_stray_files(const struct database *database, const char *directory,
                       void (*remove_if_stray)(void *owner, const char *name, const char *path,
                                               const struct stat *status),
                       void *owner);

#endif
