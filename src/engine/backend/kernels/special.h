/* Special functions that C's library lacks, or has in a form that threads cannot share. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_SPECIAL_H
#define RECURD_ENGINE_BACKEND_KERNELS_SPECIAL_H

#include "engine/backend/kernels/dialect.h"

#define PI 3.14159265f
#define TWO_OVER_SQRT_PI 1.12837917f
/* The work of the incomplete gamma function grows with the square root of its first argument. */
#define LARGEST_GAMMA_SHAPE 1e6f

OUT_OF_LINE float log_gamma(float x)
{
#if defined(__OPENCL_VERSION__)
    return lgamma(x);
#elif defined(__CUDACC__)
    return lgammaf(x);
#else
    int sign;
    return lgammaf_r(x, &sign);
#endif
}

/* Digamma and its first two derivatives, for x > 0. Each step of digamma(x) = digamma(x + 1) - 1/x
 * moves x up, until the asymptotic series in r = 1/x is exact to a float's precision. */
INLINE float positive_polygamma(int order, float x)
{
    float sum = 0.0f;
    for (int step = 0; step < 8 && x < 8.0f; step++) {
        float r = 1.0f / x;
        sum += order == 0 ? -r : (order == 1 ? r * r : -2.0f * r * r * r);
        x += 1.0f;
    }
    float r = 1.0f / x, s = r * r;
    if (order == 0)
        return sum + (logf(x) - 0.5f * r - s * (1.0f / 12 - s * (1.0f / 120 - s / 252)));
    if (order == 1)
        return sum + r * (1.0f + 0.5f * r + s * (1.0f / 6 - s * (1.0f / 30 - s / 42)));
    return sum - s * (1.0f + r + s * (0.5f - s * (1.0f / 6 - s / 6)));
}

/* Below 0, digamma(x) = digamma(1 - x) - pi cot(pi x). The poles give NaN. */
OUT_OF_LINE float polygamma(int order, float x)
{
    if (x > 0.0f)
        return positive_polygamma(order, x);
    float fraction = x - rintf(x), mirrored = positive_polygamma(order, 1.0f - x);
    if (fraction == 0.0f)
        return NAN;
    float c = PI / tanf(PI * fraction), slope = PI * PI + c * c;
    return order == 0 ? mirrored - c
                      : (order == 1 ? slope - mirrored : mirrored - 2.0f * c * slope);
}

/* Winitzki's estimate is within 0.2%, and two steps of Halley's method finish it. */
OUT_OF_LINE float inverse_erf(float x)
{
    float size = fabsf(x);
    if (!(size < 1.0f))
        return size == 1.0f ? x * INFINITY : NAN;
    float depth = -log1pf(-size * size), t = 4.3307f - 0.5f * depth;
    float y = sqrtf(6.8027f * depth / (sqrtf(t * t + 6.8027f * depth) + t));
    for (int pass = 0; pass < 2; pass++) {
        float excess = size < 0.5f ? erff(y) - size : (1.0f - size) - erfcf(y);
        float newton = excess * expf(y * y) / TWO_OVER_SQRT_PI;
        y -= newton / (1.0f + y * newton);
    }
    return x < 0.0f ? -y : y;
}

/* The modified Bessel function I of order 0 or 1: its power series, or else its asymptotic one. */
OUT_OF_LINE float bessel_i(int order, float x)
{
    float size = fabsf(x), sum = 1.0f, term = 1.0f;
    if (size < 12.0f) {
        ROLLED for (int k = 1; k <= 22; k++)
        {
            term *= 0.25f * x * x / (float)(k * (k + order));
            sum += term;
        }
        return order ? 0.5f * x * sum : sum;
    }
    ROLLED for (int k = 1; k <= 9; k++)
    {
        term *= (float)((2 * k - 1) * (2 * k - 1) - 4 * order) / ((float)(8 * k) * size);
        sum += term;
    }
    float root = expf(0.5f * size);
    sum = size == INFINITY ? size : sum * root / sqrtf(2.0f * PI * size) * root;
    return order && x < 0.0f ? -sum : sum;
}

/* x^a exp(-x) / gamma(a). For a large a, Stirling's series keeps large terms from cancelling. */
INLINE float gamma_weight(float a, float x)
{
    if (a < 8.0f)
        return expf(a * logf(x) - x - log_gamma(a));
    float d = (x - a) / a, r = 1.0f / a, logarithm = d > -0.5f ? log1pf(d) : logf(x / a);
    return sqrtf(a / (2.0f * PI)) * expf(a * (logarithm - d) - r * (1.0f / 12 - r * r / 360));
}

enum gamma_part {
    GAMMA_VALUE,
    GAMMA_SLOPE_IN_A,
    GAMMA_SLOPE_IN_X,
};

/* P(a, x), the regularized lower incomplete gamma function, or one of its derivatives. With w the
 * weight above, P = w (1/a + x/(a (a + 1)) + ...) below x = a + 1. Beyond that 1 - P = w / f, where
 * f is Legendre's continued fraction. Each is summed along with its derivative in a. */
OUT_OF_LINE float incomplete_gamma(int part, float a, float x)
{
    if (!(a > 0.0f && a <= LARGEST_GAMMA_SHAPE && x >= 0.0f))
        return NAN;
    if (x == 0.0f && part == GAMMA_SLOPE_IN_X)
        return a > 1.0f ? 0.0f : (a == 1.0f ? 1.0f : INFINITY);
    if (x == 0.0f || x == INFINITY)
        return part == GAMMA_VALUE && x > 0.0f ? 1.0f : 0.0f;
    float weight = gamma_weight(a, x);
    if (part == GAMMA_SLOPE_IN_X)
        return weight / x;
    float log_slope = part == GAMMA_VALUE ? 0.0f : logf(x) - polygamma(0, a);
    int terms = 24 + (int)(6.0f * sqrtf(a));
    if (x < a + 1.0f) {
        float term = 1.0f / a, sum = 0.0f, slope = 0.0f;
        ROLLED for (int k = 0; k < terms; k++)
        {
            log_slope -= 1.0f / (a + (float)k);
            sum += term;
            slope += term * log_slope;
            term *= x / (a + (float)(k + 1));
        }
        return weight * (part == GAMMA_VALUE ? sum : slope);
    }
    float f = x - a + (float)(2 * terms + 1), slope = -1.0f;
    ROLLED for (int k = terms; k > 0; k--)
    {
        float share = (float)k / f, rest = share * ((float)k - a);
        slope = share - 1.0f + rest * slope / f;
        f = x - a + (float)(2 * k - 1) - rest;
    }
    return part == GAMMA_VALUE ? 1.0f - weight / f : weight / f * (slope / f - log_slope);
}

/* exp(-2 pi i k / n), for k below n. Whole quarter turns are taken out first, so they are exact. */
INLINE void root_of_unity(int64_t k, int64_t n, GLOBAL float *real, GLOBAL float *imaginary)
{
    int64_t quarters = (8 * k + n) / (2 * n);
    float angle = 0.5f * PI * ((float)(4 * k - quarters * n) / (float)n);
    float c = cosf(angle), s = sinf(angle), sign = quarters & 2 ? -1.0f : 1.0f;
    *real = sign * (quarters & 1 ? -s : c);
    *imaginary = -sign * (quarters & 1 ? c : s);
}

#endif
