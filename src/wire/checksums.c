#include "wire/checksums.h"

#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#ifdef __x86_64__
#include <nmmintrin.h>
#endif

#define HEADER_BYTES sizeof(uint64_t)
#define CRCS_AT_ONCE 512
/* Of CRCs, between two requests that the disk start writing them. */
#define DIRTY_BYTES MIB

struct verification {
    const char *directory;
    struct dataset_name name;
    EVP_MD_CTX *digest;
    uint64_t done_bytes;
    int file; /* locked while it is written; -1 once the disk has refused */
    char partial_path[PATH_MAX];
    uint8_t block[CHECKSUM_BLOCK_BYTES]; /* the one that is not yet whole */
    size_t crc_count;
    uint32_t crcs[CRCS_AT_ONCE];
};

#ifdef __x86_64__
/* The CRC-32C of its quarters' CRCs, since the processor can work on four at once. */
__attribute__((target("sse4.2"))) static uint32_t crc32c_of_block(const uint8_t *block)
{
    const size_t quarter = CHECKSUM_BLOCK_BYTES / 4;
    uint64_t crcs[4] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX}, word;
    for (size_t at = 0; at < quarter; at += sizeof word) {
#pragma GCC unroll 4
        for (size_t i = 0; i < COUNT_OF(crcs); i++) {
            memcpy(&word, block + i * quarter + at, sizeof word);
            crcs[i] = _mm_crc32_u64(crcs[i], word);
        }
    }
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < COUNT_OF(crcs); i++)
        crc = _mm_crc32_u32(crc, (uint32_t)crcs[i]);
    return ~crc;
}
#endif

/* zlib has no fast CRC for x86, whose instruction is for another polynomial. So the CRCs suit only
 * the kind of machine that made them, and backups leave them out. */
uint32_t checksum_of_block(const uint8_t *block, size_t bytes)
{
#ifdef __x86_64__
    if (bytes == CHECKSUM_BLOCK_BYTES && __builtin_cpu_supports("sse4.2"))
        return crc32c_of_block(block);
#endif
    return (uint32_t)crc32_z(0, block, bytes);
}

static void make_path(char path[PATH_MAX], const char *directory, const char *name)
{
    path[0] = '\0';
    text_append(path, PATH_MAX, "%s" CHECKSUMS_SUFFIX "/%s", directory, name);
}

uint64_t checksums_bytes(uint64_t data_bytes)
{
    return DIVIDE_UP(data_bytes, CHECKSUM_BLOCK_BYTES) * sizeof(uint32_t);
}

int checksums_open(const char *directory, struct dataset_name name, uint64_t data_bytes)
{
    char path[PATH_MAX];
    make_path(path, directory, name.text);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return -1;
    struct stat status;
    uint64_t recorded;
    if (fstat(file, &status) == 0 && read_all(file, &recorded, HEADER_BYTES) &&
        recorded == data_bytes &&
        (uint64_t)status.st_size == HEADER_BYTES + checksums_bytes(data_bytes))
        return file;
    close(file);
    return -1;
}

void checksums_remove(const char *directory, const char *name)
{
    char path[PATH_MAX];
    make_path(path, directory, name);
    unlink(path);
}

bool checksums_read(int checksums, uint64_t first_block, uint32_t *crcs, size_t count)
{
    off_t place = (off_t)(HEADER_BYTES + first_block * sizeof *crcs);
    size_t bytes = count * sizeof *crcs;
    return TEMP_FAILURE_RETRY(pread(checksums, crcs, bytes, place)) == (ssize_t)bytes;
}

static void abandon_file(struct verification *verification)
{
    if (verification->file < 0)
        return;
    if (*verification->partial_path)
        unlink(verification->partial_path);
    close(verification->file);
    verification->file = -1;
}

static void write_out(struct verification *verification, const void *data, size_t bytes)
{
    if (verification->file >= 0 && !write_all(verification->file, data, bytes))
        abandon_file(verification);
}

struct verification *verification_start(const char *directory, struct dataset_name name,
                                        uint64_t data_bytes, struct error *error)
{
    struct verification *verification = malloc(sizeof *verification);
    if (verification)
        *verification = (struct verification){directory, name, EVP_MD_CTX_new(), .file = -1};
    if (!verification || !verification->digest ||
        !EVP_DigestInit_ex(verification->digest, EVP_sha256(), NULL)) {
        verification_free(verification);
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    /* The server and several workers may each be making them. */
    make_path(verification->partial_path, directory, name.text);
    text_append(verification->partial_path, PATH_MAX, ".XXXXXX" PARTIAL_SUFFIX);
    verification->file = mkostemps(verification->partial_path, strlen(PARTIAL_SUFFIX), O_CLOEXEC);
    if (verification->file >= 0)
        flock(verification->file, LOCK_SH | LOCK_NB);
    write_out(verification, &data_bytes, HEADER_BYTES);
    return verification;
}

static void write_crcs(struct verification *verification)
{
    write_out(verification, verification->crcs, verification->crc_count * sizeof(uint32_t));
    verification->crc_count = 0;
    if (verification->file >= 0 && checksums_bytes(verification->done_bytes) % DIRTY_BYTES == 0)
        sync_file_range(verification->file, 0, 0, SYNC_FILE_RANGE_WRITE);
}

static void end_block(struct verification *verification, size_t bytes)
{
    verification->crcs[verification->crc_count++] = checksum_of_block(verification->block, bytes);
    if (verification->crc_count == CRCS_AT_ONCE)
        write_crcs(verification);
}

void verification_add(struct verification *verification, const uint8_t *data, size_t bytes)
{
    EVP_DigestUpdate(verification->digest, data, bytes);
    while (bytes > 0) {
        size_t room = CHECKSUM_BLOCK_BYTES - verification->done_bytes % CHECKSUM_BLOCK_BYTES;
        size_t taken = LESSER(room, bytes);
        memcpy(verification->block + CHECKSUM_BLOCK_BYTES - room, data, taken);
        verification->done_bytes += taken;
        data += taken;
        bytes -= taken;
        if (taken == room)
            end_block(verification, CHECKSUM_BLOCK_BYTES);
    }
}

bool verification_read(struct verification *verification, int file, uint64_t end, uint8_t *scratch,
                       size_t bytes)
{
    bytes = LESSER(bytes, end - verification->done_bytes);
    if (lseek(file, (off_t)verification->done_bytes, SEEK_SET) < 0 ||
        !read_all(file, scratch, bytes))
        return false;
    verification_add(verification, scratch, bytes);
    return true;
}

uint64_t verification_done_bytes(const struct verification *verification)
{
    return verification->done_bytes;
}

bool verification_finish(struct verification *verification, struct error *error)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    char found[DATASET_ID_DIGITS + 1] = "", path[PATH_MAX];
    const char *id = verification->name.text + OWNER_DIGITS + 1;
    EVP_DigestFinal_ex(verification->digest, digest, NULL);
    for (int i = 0; i < DATASET_ID_DIGITS / 2; i++)
        text_append(found, sizeof found, "%02x", digest[i]);
    if (strcmp(found, id) != 0)
        return FAIL(error, ERROR_DATA_LOSS,
                    "Upload it again, and do not change the data meanwhile.",
                    "The contents have the SHA-256 %s, not %s", found, id);
    if (verification->done_bytes % CHECKSUM_BLOCK_BYTES != 0)
        end_block(verification, verification->done_bytes % CHECKSUM_BLOCK_BYTES);
    write_crcs(verification);
    make_path(path, verification->directory, verification->name.text);
    /* After a power cut, CRCs that were not on the disk would pass for damage to the data. */
    if (verification->file >= 0 && fdatasync(verification->file) == 0 &&
        rename(verification->partial_path, path) == 0)
        verification->partial_path[0] = '\0';
    return true;
}

void verification_free(struct verification *verification)
{
    if (!verification)
        return;
    abandon_file(verification);
    EVP_MD_CTX_free(verification->digest);
    free(verification);
}
