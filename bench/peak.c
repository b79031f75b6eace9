/* Prints how many float32 multiplications and additions one core does in a second, at best. */
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
/* Enough independent chains to hide the latency, and few enough to stay in registers. */
#define CHAINS (VECTOR_BYTES == 32 ? 12 : 14)
#define ROUNDS 20000000
#define TRIALS 15

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static volatile float seed = 0.5f;

static double trial(void)
{
    vector sums[CHAINS], factor = (vector){0} + seed, term = factor / 2;
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = factor + (float)chain;
    double started = seconds();
    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 16
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * factor + term;
    for (int chain = 1; chain < CHAINS; chain++)
        sums[0] += sums[chain];
    seed = sums[0][0] > 0 ? 0.5f : 0.25f;
    return 2.0 * ROUNDS * CHAINS * (int)(sizeof(vector) / sizeof(float)) / (seconds() - started);
}

int main(void)
{
    double best = 0;
    for (int i = 0; i < TRIALS; i++) {
        double rate = trial();
        best = rate > best ? rate : best;
    }
    return printf("%.0f\n", best) < 0;
}
