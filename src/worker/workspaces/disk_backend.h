/* A back end whose memory is a scratch file, and which cannot compute. While running work has the
 * device's memory, a workspace can be kept on one to be built, read, written or copied. */
#ifndef RECURD_WORKER_WORKSPACES_DISK_BACKEND_H
#define RECURD_WORKER_WORKSPACES_DISK_BACKEND_H

#include "engine/backend/backend.h"

/* It serves one workspace. `device` is the back end whose limits it is to have. */
struct backend *disk_backend_open(const char *directory, const struct backend *device,
                                  struct error *error);

#endif
