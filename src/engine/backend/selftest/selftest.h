/* Runs each of a device's features beside the CPU, which also warms its libraries, and switches off
 * those that fail, disagree, or turn out not to be used. */
#ifndef RECURD_ENGINE_BACKEND_SELFTEST_SELFTEST_H
#define RECURD_ENGINE_BACKEND_SELFTEST_SELFTEST_H

#include "engine/backend/backend.h"

enum check_outcome {
    CHECK_DONE,          /* the feature works, or is switched off, or the device does not have it */
    CHECK_FAILED,        /* the device cannot be used */
    CHECK_NEEDS_RESTART, /* only a new process can use it, and must do without this feature */
};

/* The features are checked in order, and each with the earlier ones that are on. */
enum check_outcome selftest_feature(struct backend *backend, enum feature feature,
                                    struct error *error);
/* All of them. False unless the device can still be used. */
bool selftest(struct backend *backend, struct error *error);
void selftest_switch_off(struct backend *backend, enum feature feature, const char *cause);

const char *feature_name(const struct backend *backend, enum feature feature);

#endif
