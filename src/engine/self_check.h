#ifndef RECURD_ENGINE_SELF_CHECK_H
#define RECURD_ENGINE_SELF_CHECK_H

#include "engine/backend.h"

/* Runs each of a device's paths beside the CPU, which also warms its libraries, and switches off
 * those that fail or disagree. Fails if that leaves the device unusable. */
bool self_check(struct backend *backend, struct error *error);

const char *path_name(enum path path);

#endif
