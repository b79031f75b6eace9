/* The kernels that only CUDA has. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CUDA_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_CUDA_ABI_H

/* Of recurrent_tile, in rows and in units. */
#define TILE 16
/* It reads so far beyond the end of a packed matrix or feed: four terms for each of its teams. */
#define TILE_SLACK_FLOATS 4096
/* These cover their work with any number of groups, as the shared kernels do. */
#define LOOPING_CUDA_KERNELS(X) X(cut_batches) X(recurrent_pack) X(optimize_kept)
/* These and the persistent ones must be launched with all the groups that their work has. */
#define FULL_GRID_CUDA_KERNELS(X) X(small_product) X(recurrent_tile) X(recurrent_tensor_tile)
#define CUDA_KERNEL_LIST(X) LOOPING_CUDA_KERNELS(X) FULL_GRID_CUDA_KERNELS(X)

/* A persistent kernel is compiled for one cell, and for up to `size` units. */
#define PERSISTENT_SIZE_STEP 32
#define MAX_PERSISTENT_UNITS 128
/* The whole sequence is one launch, and drivers reset a GPU that spends seconds in one. */
#define MAX_PERSISTENT_STEPS 131072
#define PERSISTENT_THREADS(size) (4 * (size))

/* The weights of each thread of the largest LSTM that are in dynamic local memory, on the cards
 * that have so much. */
#define OVERFLOW_QUADS 8
#define OVERFLOW_BYTES (OVERFLOW_QUADS * 16 * PERSISTENT_THREADS(MAX_PERSISTENT_UNITS))
#define ALLOWS_OVERFLOW(capability) ((capability) >= 70 && (capability) != 75)

/* X(cell, size) */
#define PERSISTENT_SIZES(X, cell) X(cell, 32) X(cell, 64) X(cell, 96) X(cell, 128)
#define PERSISTENT_KERNEL_LIST(X)                                                                  \
    PERSISTENT_SIZES(X, LSTM) PERSISTENT_SIZES(X, GRU) PERSISTENT_SIZES(X, SIMPLE)
#define PERSISTENT_KERNEL_NAME(cell, size) "recurd_persistent_" #cell "_" #size,

#endif
