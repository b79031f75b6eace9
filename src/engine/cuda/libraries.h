/* Finds NVIDIA's libraries and the functions that we call. They stay loaded for the life of the
 * process. The headers' macros turn each name into its versioned form, here and at each call. */
#ifndef RECURD_ENGINE_CUDA_LIBRARIES_H
#define RECURD_ENGINE_CUDA_LIBRARIES_H

#include "base/diagnosis.h"

#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetName)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxSetCurrent)                                                                             \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemsetD32Async)                                                                            \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventSynchronize)                                                                          \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphExecDestroy)                                                                          \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuModuleGetFunction)                                                                         \
    X(cuLaunchKernel)

#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(cublasCreate)                                                                                \
    X(cublasDestroy)                                                                               \
    X(cublasSetStream)                                                                             \
    X(cublasSetWorkspace)                                                                          \
    X(cublasGetProperty)                                                                           \
    X(cublasSetMathMode)                                                                           \
    X(cublasGetStatusString)                                                                       \
    X(cublasSgemm)                                                                                 \
    X(cublasSgemmStridedBatched)

#define CUDNN_FUNCTIONS(X)                                                                         \
    X(cudnnGetVersion)                                                                             \
    X(cudnnGetCudartVersion)                                                                       \
    X(cudnnGetErrorString)                                                                         \
    X(cudnnGetLastErrorString)                                                                     \
    X(cudnnCreate)                                                                                 \
    X(cudnnDestroy)                                                                                \
    X(cudnnSetStream)                                                                              \
    X(cudnnCreateTensorDescriptor)                                                                 \
    X(cudnnDestroyTensorDescriptor)                                                                \
    X(cudnnSetTensorNdDescriptor)                                                                  \
    X(cudnnCreateDropoutDescriptor)                                                                \
    X(cudnnDestroyDropoutDescriptor)                                                               \
    X(cudnnSetDropoutDescriptor)                                                                   \
    X(cudnnCreateRNNDescriptor)                                                                    \
    X(cudnnDestroyRNNDescriptor)                                                                   \
    X(cudnnSetRNNDescriptor_v8)                                                                    \
    X(cudnnCreateRNNDataDescriptor)                                                                \
    X(cudnnDestroyRNNDataDescriptor)                                                               \
    X(cudnnSetRNNDataDescriptor)                                                                   \
    X(cudnnGetRNNWeightSpaceSize)                                                                  \
    X(cudnnGetRNNWeightParams)                                                                     \
    X(cudnnGetRNNTempSpaceSizes)                                                                   \
    X(cudnnRNNForward)                                                                             \
    X(cudnnRNNBackwardData_v8)                                                                     \
    X(cudnnRNNBackwardWeights_v8)

#define OLDEST_CAPABILITY 50

#define FUNCTION_POINTER(name) __typeof__(name) *(name);

struct nvidia {
    DRIVER_FUNCTIONS(FUNCTION_POINTER)
    CUBLAS_FUNCTIONS(FUNCTION_POINTER)
    CUDNN_FUNCTIONS(FUNCTION_POINTER)
};

/* Versions are as the libraries give them: 12090 for CUDA 12.9, 91002 for cuDNN 9.10.2. A compute
 * capability is 61 for 6.1. */
bool load_driver(struct nvidia *api, int *version, struct diagnosis *diagnosis,
                 struct error *error);

/* Takes the first cuDNN 9 that suits the driver and the card, with the cuBLAS of the same CUDA
 * release. If RECURD_CUDA_PATH is set it looks only there, unless that ends in a colon. */
bool load_libraries(struct nvidia *api, int driver_version, int capability,
                    struct diagnosis *diagnosis, struct error *error);

/* Whether the cuDNN that is loaded can drive such a card. */
bool cudnn_suits_card(const struct nvidia *api, int capability, struct error *error);

#endif
