/* The command queue: copies, fences, its length, and its faults. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_QUEUE_H
#define RECURD_ENGINE_BACKEND_OPENCL_QUEUE_H

#include "engine/backend/opencl/device.h"

/* Calls a function that returns a status, and turns its failure into an error that names it. */
#define OPENCL(cl, error, function, ...)                                                           \
    opencl_succeeded(cl, (cl)->api.function(__VA_ARGS__), #function, error)
/* The same for a command on the queue, without its last three arguments, which are events. */
#define ENQUEUE(cl, error, function, ...)                                                          \
    (opencl_throttle(cl, error) &&                                                                 \
     OPENCL(cl, error, function, (cl)->queue, __VA_ARGS__, 0, NULL, NULL))

/* Any failure but a lack of memory is a fault. */
bool opencl_succeeded(struct opencl *cl, cl_int status, const char *call, struct error *error);
/* Before each command: fails after a fault, and waits if the device is far behind. */
bool opencl_throttle(struct opencl *cl, struct error *error);
/* Fills in the back end's copies and fences. */
void opencl_offer_queue(struct backend *backend);

#endif
