/* The whole OpenCL program. The build preprocesses it into one text, which source.c embeds. */
#include "engine/backend/kernels/kernels.cu"
#include "engine/backend/opencl/products.cl"
