/* Connects the scheduler to a device whose streams overlap. */
#ifndef RECURD_WORKER_SCHEDULING_OVERLAP_DEVICE_H
#define RECURD_WORKER_SCHEDULING_OVERLAP_DEVICE_H

#include "worker/worker.h"

/* Opens the back end's executor, if it can have one. Without FEATURE_STREAMS it does nothing. */
bool overlap_device(struct worker *worker, struct error *error);

#endif
