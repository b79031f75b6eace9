/* The libraries' status codes as errors. */
#include "engine/cuda/device.h"

static bool failed(struct cuda *cuda, bool out_of_memory, const char *call, const char *reason,
                   const char *detail, struct error *error)
{
    return FAIL(error, out_of_memory ? ERROR_EXHAUSTED : ERROR_INTERNAL,
                out_of_memory ? "Another program may be holding the card's memory: see nvidia-smi."
                              : "Check the card with nvidia-smi, and restart the daemon.",
                "%s failed on %s with %s%s%s", call, cuda->backend.name, reason,
                detail[0] ? ": " : "", detail);
}

bool driver_succeeded(struct cuda *cuda, CUresult result, const char *call, struct error *error)
{
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL;
    cuda->api.cuGetErrorName(result, &name);
    return failed(cuda, result == CUDA_ERROR_OUT_OF_MEMORY, call, name ? name : "an unknown error",
                  "", error);
}

bool cublas_succeeded(struct cuda *cuda, cublasStatus_t status, const char *call,
                      struct error *error)
{
    return status == CUBLAS_STATUS_SUCCESS ||
           failed(cuda, status == CUBLAS_STATUS_ALLOC_FAILED, call,
                  cuda->api.cublasGetStatusString(status), "", error);
}

bool cudnn_succeeded(struct cuda *cuda, cudnnStatus_t status, const char *call, struct error *error)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return true;
    char detail[256] = "";
    cuda->api.cudnnGetLastErrorString(detail, sizeof detail);
    return failed(cuda, status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, call,
                  cuda->api.cudnnGetErrorString(status), detail, error);
}
