/* A command queue for each workspace that runs beside another. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_STREAMS_H
#define RECURD_ENGINE_BACKEND_OPENCL_STREAMS_H

#include "engine/backend/opencl/device.h"

void opencl_offer_streams(struct opencl *cl);
/* Selects the shared one. Workspaces have closed their own. */
void opencl_close_streams(struct opencl *cl);

/* Where streams overlap, selects a queue on which no step runs, for taking and wiping memory. It
 * returns the stream to select afterwards. */
struct opencl_stream *opencl_select_spare(struct opencl *cl);
void opencl_select(struct backend *backend, void *stream);

#endif
