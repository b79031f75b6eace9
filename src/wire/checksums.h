/* Finding damage in a stored data set. Its name holds its SHA-256, which takes a whole pass to
 * check. So each pass that agrees also writes a CRC for every block, to a file of the same name in
 * datasets.checksums, and a worker then checks just the blocks that it reads. That file holds the
 * data set's size as a uint64 and then the CRCs. Another pass can always make it again. */
#ifndef RECURD_WIRE_CHECKSUMS_H
#define RECURD_WIRE_CHECKSUMS_H

#include "base/error.h"
#include "base/util.h"
#include "wire/names.h"

/* Small, since a shuffled batch reads whole blocks for each of its samples. */
#define CHECKSUM_BLOCK_BYTES KIB
/* Follows the path of the data sets' directory, which every `directory` here is. */
#define CHECKSUMS_SUFFIX ".checksums"

/* What the CRCs of so much data take. */
uint64_t checksums_bytes(uint64_t data_bytes);
/* A descriptor, or -1 if there are none for a data set of this size. */
int checksums_open(const char *directory, struct dataset_name name, uint64_t data_bytes);
void checksums_remove(const char *directory, const char *name);
bool checksums_read(int checksums, uint64_t first_block, uint32_t *crcs, size_t count);
/* Only a data set's last block may be short. */
uint32_t checksum_of_block(const uint8_t *block, size_t bytes);

/* One pass over a data set, from its start. */
struct verification;

/* `directory` must outlast it. */
struct verification *verification_start(const char *directory, struct dataset_name name,
                                        uint64_t data_bytes, struct error *error);
void verification_add(struct verification *verification, const uint8_t *data, size_t bytes);
/* Adds the file's next bytes, at most `bytes` and not beyond `end`. On failure errno says why; it
 * is 0 if the file is too short. */
bool verification_read(struct verification *verification, int file, uint64_t end, uint8_t *scratch,
                       size_t bytes);
uint64_t verification_done_bytes(const struct verification *verification);
/* Fails unless the bytes have the name's SHA-256. If the disk has no room for the CRCs, it succeeds
 * without them. */
bool verification_finish(struct verification *verification, struct error *error);
void verification_free(struct verification *verification);

#endif
