/* Times one prediction through the C library.
 *
 *     bench_predict ADDRESS SECONDS < REQUEST
 *
 * REQUEST is a packed PredictRequest. It writes the first output, and then each call's seconds as a
 * double. */
#include <recurd/client.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MAX_REQUEST_BYTES (1 << 20)
#define MAX_CALLS 2000

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv)
{
    static uint8_t packed[MAX_REQUEST_BYTES];
    static double seconds[MAX_CALLS];
    Recurd__V1__PredictRequest *request =
        argc == 3 ? recurd__v1__predict_request__unpack(
                        NULL, fread(packed, 1, sizeof packed, stdin), packed)
                  : NULL;
    if (!request) {
        fputs("Usage: bench_predict ADDRESS SECONDS < REQUEST\n", stderr);
        return EXIT_FAILURE;
    }
    struct recurd_error *error = NULL;
    struct recurd_connection *connection =
        recurd_connect(&(struct recurd_options){.address = argv[1]}, &error);
    size_t calls = 0;
    for (double end = now() + strtod(argv[2], NULL); !error && calls < MAX_CALLS; calls++) {
        double started = now();
        if (calls > 0 && started > end)
            break;
        Recurd__V1__PredictResponse *response = recurd_call(connection, &request->base, &error);
        seconds[calls] = now() - started;
        if (response && calls == 0)
            fwrite(response->outputs[0]->data.data, 1, response->outputs[0]->data.len, stdout);
        recurd_free(response);
    }
    fwrite(seconds, sizeof *seconds, calls, stdout);
    int status = error ? EXIT_FAILURE : EXIT_SUCCESS;
    if (error)
        fprintf(stderr, "%s. %s\n", error->cause, error->remedy);
    recurd_error_free(error);
    recurd_close(connection);
    recurd__v1__predict_request__free_unpacked(request, NULL);
    return status;
}
