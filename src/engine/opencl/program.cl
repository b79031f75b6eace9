/* The whole OpenCL program. The build preprocesses it into one text, which source.c embeds. */
#include "engine/kernels/kernels.cu"
#include "engine/opencl/products.cl"
