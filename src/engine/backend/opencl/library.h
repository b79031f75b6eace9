/* Finds OpenCL's loader and the functions that we call. It stays for the life of the process. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_LIBRARY_H
#define RECURD_ENGINE_BACKEND_OPENCL_LIBRARY_H

#include "base/error.h"
#include "base/text.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define OPENCL_FUNCTIONS(X)                                                                        \
    X(clGetPlatformIDs)                                                                            \
    X(clGetPlatformInfo)                                                                           \
    X(clGetDeviceIDs)                                                                              \
    X(clGetDeviceInfo)                                                                             \
    X(clCreateContext)                                                                             \
    X(clReleaseContext)                                                                            \
    X(clCreateCommandQueue)                                                                        \
    X(clReleaseCommandQueue)                                                                       \
    X(clCreateProgramWithSource)                                                                   \
    X(clCreateProgramWithBinary)                                                                   \
    X(clBuildProgram)                                                                              \
    X(clGetProgramInfo)                                                                            \
    X(clGetProgramBuildInfo)                                                                       \
    X(clReleaseProgram)                                                                            \
    X(clCreateKernel)                                                                              \
    X(clSetKernelArg)                                                                              \
    X(clReleaseKernel)                                                                             \
    X(clCreateBuffer)                                                                              \
    X(clReleaseMemObject)                                                                          \
    X(clEnqueueWriteBuffer)                                                                        \
    X(clEnqueueReadBuffer)                                                                         \
    X(clEnqueueFillBuffer)                                                                         \
    X(clEnqueueNDRangeKernel)                                                                      \
    X(clEnqueueMarkerWithWaitList)                                                                 \
    X(clFlush)                                                                                     \
    X(clFinish)                                                                                    \
    X(clGetEventInfo)                                                                              \
    X(clWaitForEvents)                                                                             \
    X(clRetainEvent)                                                                               \
    X(clReleaseEvent)

#define OPENCL_POINTER(name) __typeof__(name) *(name);

struct opencl_api {
    OPENCL_FUNCTIONS(OPENCL_POINTER)
};

/* The loader is small; it loads the drivers when it is first called. */
bool opencl_load(struct opencl_api *api, struct error *error);

/* "CL_OUT_OF_RESOURCES", or "error -1234". */
struct short_text opencl_status_name(cl_int status);

#endif
