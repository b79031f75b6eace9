#ifndef RECURD_BASE_DIRECTORIES_H
#define RECURD_BASE_DIRECTORIES_H

#include "base/error.h"

#include <sys/stat.h>

/* Calls `visit` with the name, path and status of each plain file in the directory. */
void visit_files(const char *directory,
                 void (*visit)(void *owner, const char *name, const char *path,
                               const struct stat *status),
                 void *owner);
/* Since it was last written or touched. */
double file_age_seconds(const struct stat *status);
/* Makes a directory and its parents, for their owner alone. */
bool make_directories(const char *path, struct error *error);

#endif
