/* CUDA graphs: one launch in place of a step's dozens. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_GRAPHS_H
#define RECURD_ENGINE_BACKEND_CUDA_GRAPHS_H

#include "engine/backend/cuda/device.h"

/* Fills in the back end's graphs. */
void cuda_offer_graphs(struct cuda *cuda);

#endif
