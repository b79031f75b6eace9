/* cmocka, and assertions about errors. */
#ifndef RECURD_TESTS_CHECK_H
#define RECURD_TESTS_CHECK_H

#include "base/error.h"
#include "base/util.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* The abort is never reached; it tells the compiler and the analyser so. */
#define FAIL_TEST(...)                                                                             \
    do {                                                                                           \
        fail_msg(__VA_ARGS__);                                                                     \
        abort();                                                                                   \
    } while (0)

/* Both use a `struct error error` that is in scope. */
#define assert_succeeds(call)                                                                      \
    do {                                                                                           \
        if (!(call))                                                                               \
            FAIL_TEST("%s: %s", #call, error.statement);                                           \
    } while (0)

#define assert_fails(call, expected_code, text)                                                    \
    do {                                                                                           \
        if (call)                                                                                  \
            FAIL_TEST("%s succeeded", #call);                                                      \
        if (error.code != (expected_code) || !strstr(error.statement, text))                       \
            FAIL_TEST("expected \"%s\", got %d: %s", text, error.code, error.statement);           \
    } while (0)

#endif
