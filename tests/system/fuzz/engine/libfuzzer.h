/* What libFuzzer calls and offers. Its own header is for C++. */
#ifndef RECURD_TESTS_LIBFUZZER_H
#define RECURD_TESTS_LIBFUZZER_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t capacity);

/* libFuzzer saves the input of a trial that aborts. */
#define REQUIRE(condition, ...)                                                                    \
    ((condition) ? (void)0 : (fprintf(stderr, "FAULT: " __VA_ARGS__), fputc('\n', stderr), abort()))

#endif
