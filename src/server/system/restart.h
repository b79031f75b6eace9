/* The last resort. The server runs under a limit on its private memory, well above what the ledger
 * admits. If gRPC ever exceeds it an allocation fails, and the server starts again in the same
 * process instead of waking the OOM killer. Its workers park their workspaces meanwhile. */
#ifndef RECURD_SERVER_SYSTEM_RESTART_H
#define RECURD_SERVER_SYSTEM_RESTART_H

#include "server/config/settings.h"

/* First of all. After a restart it waits for the old workers, and amends the settings. */
void restart_prepare(struct settings *settings);

/* Once serving: allows `bytes` beyond what the process has now. `addresses` has those of --listen,
 * with the ports that were chosen. */
void restart_arm(uint64_t bytes, const struct settings *settings, const char *const *addresses,
                 const char *http_address);

/* For an allocation that cannot be done without. Returns only if memory has not run out. */
void restart_if_exhausted(void);

/* On every tick. gRPC does not crash when it cannot start a thread: it may stop serving instead. */
void restart_if_stuck(void);

/* Lifts the limit from a worker, before it is told to start. */
void restart_exempt(int process);

#endif
