#ifndef RECURD_FAKE_CUDA_DRIVER_H
#define RECURD_FAKE_CUDA_DRIVER_H

#include "core/sim.h"

/* The driver's own codes need no rewording. */
#define DRIVER (&(const struct sim_library){0})

#endif
