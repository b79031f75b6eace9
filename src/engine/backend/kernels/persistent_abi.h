/* The persistent recurrent kernels, which only CUDA has. Each is compiled for one cell and for up
 * to `size` units, and its groups have 4 threads for each of those. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_PERSISTENT_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_PERSISTENT_ABI_H

#define PERSISTENT_SIZE_STEP 32
#define MAX_PERSISTENT_UNITS 128
/* The whole sequence is one launch, and drivers reset a GPU that spends seconds in one. */
#define MAX_PERSISTENT_STEPS 131072
#define PERSISTENT_THREADS(size) (4 * (size))

/* X(cell, size) */
#define PERSISTENT_SIZES(X, cell) X(cell, 32) X(cell, 64) X(cell, 96) X(cell, 128)
#define PERSISTENT_KERNEL_LIST(X)                                                                  \
    PERSISTENT_SIZES(X, LSTM) PERSISTENT_SIZES(X, GRU) PERSISTENT_SIZES(X, SIMPLE)
#define PERSISTENT_KERNEL_NAME(cell, size) "recurd_persistent_" #cell "_" #size,

#endif
