/* The streams that work is queued on, and what the libraries need for each. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_STREAMS_H
#define RECURD_ENGINE_BACKEND_CUDA_STREAMS_H

#include "engine/backend/cuda/device.h"

/* Creates the cuBLAS handle and the shared stream, and selects that. */
bool cuda_open_streams(struct cuda *cuda, struct error *error);
/* Workspaces have closed their own. */
void cuda_close_streams(struct cuda *cuda);

/* Before a call of cuBLAS: gives its handle the selected stream, and that stream's workspace. */
bool cuda_bind_cublas(struct cuda *cuda, struct error *error);
/* Before each launch. A thread's copy waits here for the GPU to catch up, and not in a launch
 * that finds the driver's queue full, where it might hold up other threads' calls. */
bool cuda_pace_launches(struct cuda *cuda, struct error *error);
/* A fault is left for the next wait to report. */
void cuda_wait_for_every_stream(struct cuda *cuda);

#endif
