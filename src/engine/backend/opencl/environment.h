/* What the OpenCL back end reads from the environment. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_ENVIRONMENT_H
#define RECURD_ENGINE_BACKEND_OPENCL_ENVIRONMENT_H

/* Names the loader to use instead of the system's. Empty, it hides every OpenCL device. */
#define OPENCL_LIBRARY_VARIABLE "RECURD_OPENCL_LIBRARY"

#endif
