#ifndef RECURD_SERVER_HOST_LIMIT_H
#define RECURD_SERVER_HOST_LIMIT_H

#include "base/diagnosis.h"

/* The host-memory budget, given --host-memory or 0. Notes where it comes from. */
uint64_t host_limit(uint64_t asked, struct diagnosis *diagnosis);

#endif
