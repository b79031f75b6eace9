/* C's integer types and functions of floats, which OpenCL C has under other names. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_NUMBERS_H
#define RECURD_ENGINE_BACKEND_KERNELS_NUMBERS_H

#ifdef __OPENCL_VERSION__
#define uint8_t uchar
#define int32_t int
#define uint32_t uint
#define int64_t long
#define uint64_t ulong
#define acosf acos
#define acoshf acosh
#define asinf asin
#define asinhf asinh
#define atanf atan
#define atan2f atan2
#define atanhf atanh
#define ceilf ceil
#define cosf cos
#define coshf cosh
#define erff erf
#define erfcf erfc
#define expf exp
#define expm1f expm1
#define fabsf fabs
#define floorf floor
#define fmaxf fmax
#define fmodf fmod
#define logf log
#define log1pf log1p
#define nextafterf nextafter
#define powf pow
#define rintf rint
#define sinf sin
#define sinhf sinh
#define sqrtf sqrt
#define tanf tan
#define tanhf tanh
#else
#include <math.h>
#include <stdint.h>
#endif

#endif
