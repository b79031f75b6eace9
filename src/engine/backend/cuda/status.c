#include "engine/backend/cuda/status.h"

#include "engine/backend/cuda/nvml.h"

void explain_full_gpu(struct cuda *cuda, struct error *error)
{
    char processes[256] = "";
    if (cuda->pci_address[0])
        nvml_describe_processes(cuda->pci_address, processes, sizeof processes);
    error->code = ERROR_EXHAUSTED;
    text_copy(error->hint, sizeof error->hint,
              "Wait for the other programs on the card or end them (see nvidia-smi), or use a "
              "smaller batch.");
    if (processes[0])
        text_append(error->statement, sizeof error->statement, "; %s", processes);
    text_make_printable(error->statement);
}

static bool failed(struct cuda *cuda, bool out_of_memory, const char *call, const char *reason,
                   const char *detail, struct error *error)
{
    error_set(error, ERROR_INTERNAL, "Run \"recurd doctor\", and check the card with nvidia-smi.",
              "%s failed on %s with %s%s%s", call, cuda->backend.name, reason,
              detail[0] ? ": " : "", detail);
    if (out_of_memory)
        explain_full_gpu(cuda, error);
    return false;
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
    failed(cuda, status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, call,
           cuda->api.cudnnGetErrorString(status), detail, error);
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED)
        error->code = ERROR_UNIMPLEMENTED;
    return false;
}
