/* Files that decide who is trusted: tokens, keys and the like. */
#ifndef RECURD_BASE_PERMISSIONS_H
#define RECURD_BASE_PERMISSIONS_H

#include "base/error.h"

/* Fails if every user can write to it, or a group that others are in. Its owner may be anyone, as
 * root is for a Kubernetes Secret. A file that is missing, or is a pipe, passes. */
bool permissions_check_file(const char *path, struct error *error);
/* Also fails if such users can replace it, by way of a directory above it. */
bool permissions_check_path(const char *path, struct error *error);

#endif
