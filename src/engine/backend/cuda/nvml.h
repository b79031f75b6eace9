/* Asks NVML, which comes with the driver, who holds a GPU's memory and how busy it is. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_NVML_H
#define RECURD_ENGINE_BACKEND_CUDA_NVML_H

#include "engine/backend/cuda/device.h"

/* "pid 12 (python) holds 7.5 GiB, ...", or nothing if NVML cannot say. */
void nvml_describe_processes(const char *pci_address, char *text, size_t capacity);
/* The first starts NVML, and the second stops it. */
struct gpu_load cuda_measure_load(struct backend *backend);
void cuda_stop_measuring(struct cuda *cuda);

#endif
