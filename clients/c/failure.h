/* Making a recurd_error. Its texts are in the same allocation. */
#ifndef RECURD_C_FAILURE_H
#define RECURD_C_FAILURE_H

#include <recurd/client.h>

/* Never NULL: without memory it gives a shared error that says so. */
__attribute__((format(printf, 3, 4), returns_nonnull)) struct recurd_error *
failure_new(enum recurd_code code, const char *remedy, const char *format, ...);
__attribute__((returns_nonnull)) struct recurd_error *failure_out_of_memory(void);
__attribute__((returns_nonnull)) struct recurd_error *
failure_copy(const struct recurd_error *error);

/* Hands `failure` to the caller, or frees it if the caller has an error or wants none. */
void failure_give(struct recurd_error **error, struct recurd_error *failure);

/* `return REFUSE(error, code, remedy, format, ...)` */
#define REFUSE(error, ...) (failure_give(error, failure_new(__VA_ARGS__)), false)
#define REFUSE_OUT_OF_MEMORY(error) (failure_give(error, failure_out_of_memory()), false)

#endif
