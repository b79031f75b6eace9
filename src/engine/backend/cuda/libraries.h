/* Loads NVIDIA's libraries and the functions that we call. They stay loaded for the life of the
 * process. The headers' macros turn each name into its versioned form, here and at each call. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_LIBRARIES_H
#define RECURD_ENGINE_BACKEND_CUDA_LIBRARIES_H

#include "base/diagnosis.h"

#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#include <limits.h>

/* Drivers before CUDA 12.8 lack the version that later headers name. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd);
#endif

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
    X(cuDevicePrimaryCtxSetFlags)                                                                  \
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
    X(cuStreamQuery)                                                                               \
    X(cuStreamWaitEvent)                                                                           \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuEventElapsedTime)                                                                          \
    X(cuEventSynchronize)                                                                          \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphGetNodes)                                                                             \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphExecDestroy)                                                                          \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuModuleGetFunction)                                                                         \
    X(cuFuncSetAttribute)                                                                          \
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
    X(cudnnCreateFilterDescriptor)                                                                 \
    X(cudnnDestroyFilterDescriptor)                                                                \
    X(cudnnSetFilterNdDescriptor)                                                                  \
    X(cudnnCreateConvolutionDescriptor)                                                            \
    X(cudnnDestroyConvolutionDescriptor)                                                           \
    X(cudnnSetConvolutionNdDescriptor)                                                             \
    X(cudnnSetConvolutionGroupCount)                                                               \
    X(cudnnSetConvolutionMathType)                                                                 \
    X(cudnnGetConvolutionForwardWorkspaceSize)                                                     \
    X(cudnnGetConvolutionBackwardDataWorkspaceSize)                                                \
    X(cudnnGetConvolutionBackwardFilterWorkspaceSize)                                              \
    X(cudnnConvolutionForward)                                                                     \
    X(cudnnConvolutionBackwardData)                                                                \
    X(cudnnConvolutionBackwardFilter)                                                              \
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
struct cuda_platform {
    int driver_version, capability;
};

struct library_paths {
    char cudnn[PATH_MAX], cublas[PATH_MAX];
};

bool load_driver(struct nvidia *api, int *version, struct diagnosis *diagnosis,
                 struct error *error);

/* For the probe's process: loads this cuDNN, and the first cuBLAS of its CUDA release. `cudnn` may
 * be a bare name, and ERROR_NOT_FOUND means that the loader does not know it. */
bool try_libraries(const char *cudnn, struct cuda_platform platform, struct library_paths *paths,
                   struct error *error);
/* After a search has failed: names a release that is there instead of the one that is needed.
 * Always false. */
bool explain_other_release(const char *other_file, const char *needed, struct error *error);

/* Loads what the probe has found, each library with the parts that lie beside it. */
bool load_libraries(struct nvidia *api, const struct library_paths *paths,
                    struct cuda_platform platform, struct diagnosis *diagnosis,
                    struct error *error);

/* Whether the cuDNN that is loaded can drive such a GPU. */
bool cudnn_supports_gpu(const struct nvidia *api, int capability, struct error *error);

#endif
