#ifndef RECURD_CLI_DOCTOR_DEVICE_H
#define RECURD_CLI_DOCTOR_DEVICE_H

#include "engine/backend/selection/selection.h"

/* Opens the device in a child process, and starts another whenever the daemon would start another
 * worker. So a driver that crashes or hangs is a finding too. */
void diagnose_device(struct device_request request, uint64_t host_bytes, uint64_t hang_milliseconds,
                     struct diagnosis *diagnosis);

#endif
