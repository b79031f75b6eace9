/* The CUDA back end: the driver, cuBLAS and cuDNN 9, all found at run time. */
#ifndef RECURD_ENGINE_CUDA_BACKEND_H
#define RECURD_ENGINE_CUDA_BACKEND_H

#include "engine/backend.h"

#define MAX_CARDS 16

/* The cards after the one that was opened which the same libraries can drive. */
struct later_cards {
    int count;
    struct {
        int ordinal;
        uint64_t bytes;
    } cards[MAX_CARDS];
};

struct cuda_options {
    int ordinal;
    struct budget *budget;       /* is charged the libraries' host memory until it is closed */
    struct diagnosis *diagnosis; /* optional; a failure is left for the caller to add */
    struct later_cards *later;   /* optional */
    uint32_t speedups;           /* for the self-check to try: a bit for each path */
};

/* ERROR_NOT_FOUND means that the machine has no NVIDIA driver, or no such card. Run the self-check
 * before use. */
struct backend *cuda_open(struct cuda_options options, struct error *error);
/* Once the libraries are warm: replaces the cautious allowance for their host memory by one that
 * follows from what the process has taken. */
bool cuda_measure_libraries(struct backend *backend, struct diagnosis *diagnosis,
                            struct error *error);

#endif
