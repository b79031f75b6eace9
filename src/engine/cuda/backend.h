/* The CUDA back end: the driver, cuBLAS and cuDNN 9, all found at run time. */
#ifndef RECURD_ENGINE_CUDA_BACKEND_H
#define RECURD_ENGINE_CUDA_BACKEND_H

#include "engine/backend.h"

/* ERROR_NOT_FOUND means that the machine has no NVIDIA driver, or no card. The libraries' own host
 * memory is charged to `budget` until the back end is closed. Run the self-check before use. */
struct backend *cuda_open(int ordinal, struct budget *budget, struct error *error);

#endif
