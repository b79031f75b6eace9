/* Failures as values. A function that can fail returns false (or NULL) and fills an error. */
#ifndef RECURD_BASE_ERROR_H
#define RECURD_BASE_ERROR_H

#include <stdbool.h>
#include <stdint.h>

/* The numbers are gRPC's, so that an error reaches a client unchanged. */
enum error_code {
    ERROR_NONE = 0,
    ERROR_CANCELLED = 1,
    ERROR_INVALID = 3,
    ERROR_NOT_FOUND = 5,
    ERROR_EXISTS = 6,
    ERROR_PERMISSION = 7,
    ERROR_EXHAUSTED = 8,
    ERROR_PRECONDITION = 9,
    ERROR_ABORTED = 10,
    ERROR_NOT_FINITE = 11, /* OUT_OF_RANGE */
    ERROR_UNIMPLEMENTED = 12,
    ERROR_INTERNAL = 13,
    ERROR_UNAVAILABLE = 14,
    ERROR_DATA_LOSS = 15,
    ERROR_UNAUTHENTICATED = 16,
};

/* Holds no pointer, so it crosses from worker to server as bytes. */
struct error {
    enum error_code code;
    char statement[512];
    char hint[256];
    uint64_t needed_bytes, available_bytes; /* ERROR_EXHAUSTED */
    bool fits_later;                        /* ERROR_EXHAUSTED: once other work has ended */
    bool is_quota;          /* ERROR_EXHAUSTED: only the same user's work is in the way */
    bool is_of_device;      /* ERROR_EXHAUSTED: the bytes are the device's, not the host's */
    bool is_out_of_memory;  /* ERROR_EXHAUSTED: the system refused, and no limit of ours */
    uint32_t largest_batch; /* ERROR_EXHAUSTED: that would fit, or 0 */
    uint64_t step;          /* ERROR_NOT_FINITE */
};

/* The text may quote a client: control characters and broken UTF-8 are replaced. */
__attribute__((format(printf, 4, 5))) void error_set(struct error *error, enum error_code code,
                                                     const char *hint, const char *format, ...);

/* Puts "CONTEXT: " before the statement. */
__attribute__((format(printf, 2, 3))) void error_prefix(struct error *error, const char *format,
                                                        ...);

/* ERROR_EXHAUSTED with `fits_later`: nothing was done, and the same call can be made again. */
#define FAIL_FOR_NOW(error, ...)                                                                   \
    (error_set(error, ERROR_EXHAUSTED, __VA_ARGS__), (error)->fits_later = true, false)

/* `return FAIL(error, code, hint, format, ...)`; the hint may be NULL. */
#define FAIL(...) (error_set(__VA_ARGS__), false)
#define FAIL_OUT_OF_MEMORY(error)                                                                  \
    (error_set(error, ERROR_EXHAUSTED, "Free memory on the daemon's machine and try again.",       \
               "The system refused the daemon an allocation"),                                     \
     (error)->is_out_of_memory = true, false)

#endif
