/* Reads a snapshot. A trial is its header, a zero byte and its tensors, and is given a length and a
 * checksum that hold. What can be read must then be written, read again, and written the same. */
#include "engine/backend/cpu/backend.h"
#include "engine/runtime/snapshots/snapshot.h"
#include "engine/runtime/snapshots/snapshot_format.h"
#include "libfuzzer.h"
#include "worker/decode.h"

#include <ctype.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#define BUDGET_BYTES MIB

struct file {
    size_t bytes;
    uint8_t data[2 * BUDGET_BYTES];
};

static struct backend *cpu;
static int descriptor;
static char path[32];
static unsigned long accepted;
static struct file latest_accepted; /* which most edits go on from */

static void print_counts(void)
{
    fprintf(stderr, "stat::accepted: %lu\n", accepted);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    struct error error;
    cpu = cpu_open((struct cpu_options){.threads = 1}, &error);
    descriptor = memfd_create("snapshot", 0);
    REQUIRE(cpu && descriptor >= 0, "cannot start");
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return atexit(print_counts);
}

/* Most edits of bytes leave no JSON, or move the tensors. So two in three change one number of the
 * header, or one byte in place. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed)
{
    static const char *const numbers[] = {"0",
                                          "1",
                                          "2",
                                          "7",
                                          "-1",
                                          "1.5",
                                          "1,1",
                                          "1025",
                                          "524289",
                                          "2147483648",
                                          "4294967296",
                                          "[]",
                                          "9223372036854775807",
                                          "18446744073709551616"};
    if (accepted > 0 && latest_accepted.bytes <= capacity && rand_r(&seed) % 4 > 0)
        memcpy(data, latest_accepted.data, bytes = latest_accepted.bytes);
    size_t at = bytes > 0 ? (size_t)rand_r(&seed) % bytes : 0, end;
    int choice = bytes > 0 ? rand_r(&seed) % 3 : 0;
    if (choice == 0)
        return LLVMFuzzerMutate(data, bytes, capacity);
    if (choice == 1) {
        data[at] = (uint8_t)(rand_r(&seed) % 128);
        return bytes;
    }
    at %= strnlen((char *)data, bytes) + 1;
    while (at < bytes && !isdigit(data[at]))
        at++;
    for (end = at; end < bytes && isdigit(data[end]);)
        end++;
    const char *number = numbers[(size_t)rand_r(&seed) % COUNT_OF(numbers)];
    size_t length = strlen(number);
    if (at + length + bytes - end > capacity)
        return bytes;
    memmove(data + at + length, data + end, bytes - end);
    memcpy(data + at, number, length); // NOLINT(bugprone-not-null-terminated-result)
    return at + length + bytes - end;
}

static void store(struct file *file)
{
    if (file->bytes >= SNAPSHOT_CHECKSUM_AT + SNAPSHOT_CHECKSUM_DIGITS) {
        char digits[SNAPSHOT_CHECKSUM_DIGITS + 1];
        memset(file->data + SNAPSHOT_CHECKSUM_AT, '0', SNAPSHOT_CHECKSUM_DIGITS);
        snprintf(digits, sizeof digits, "%08x", (unsigned)crc32_z(0, file->data, file->bytes));
        memcpy(file->data + SNAPSHOT_CHECKSUM_AT, digits, SNAPSHOT_CHECKSUM_DIGITS);
    }
    REQUIRE(pwrite(descriptor, file->data, file->bytes, 0) == (ssize_t)file->bytes &&
                ftruncate(descriptor, (off_t)file->bytes) == 0,
            "cannot store the trial");
}

static bool read_and_write(struct file *from, struct file *to, struct error *error)
{
    static uint8_t note_data[SNAPSHOT_NOTE_BYTES];
    struct snapshot_note note = {note_data, 0};
    struct ledger ledger = {.host_limit = BUDGET_BYTES, .device_limit = BUDGET_BYTES};
    struct local_budget budget = local_budget(&ledger);
    struct workspace *workspace = workspace_create(cpu, &budget.budget, error);
    REQUIRE(workspace, "%s", error->statement);
    store(from);
    bool is_read = snapshot_read_noted(workspace, path, decode_graph, &note, error);
    if (is_read) {
        struct snapshot_source source;
        REQUIRE(snapshot_source_open(&source, workspace, NULL, workspace->applied, note, error) &&
                    snapshot_source_read(&source, to->data, sizeof to->data, &to->bytes, error),
                "it cannot be written: %s", error->statement);
        snapshot_source_close(&source);
    }
    workspace_destroy(workspace);
    REQUIRE(account_host_bytes(&ledger.total) == 0, "memory is left on the ledger");
    return is_read;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static struct file given, first, second;
    const uint8_t *zero = memchr(data, 0, bytes);
    if (!zero || bytes > BUDGET_BYTES)
        return -1;
    uint64_t header_bytes = (uint64_t)(zero - data);
    memcpy(given.data, &header_bytes, sizeof header_bytes);
    memcpy(given.data + sizeof header_bytes, data, header_bytes);
    memcpy(given.data + sizeof header_bytes + header_bytes, zero + 1, bytes - header_bytes - 1);
    given.bytes = sizeof header_bytes + bytes - 1;
    struct error error = {0};
    if (!read_and_write(&given, &first, &error)) {
        REQUIRE(error.code != ERROR_NONE && error.code != ERROR_INTERNAL, "%s", error.statement);
        return 0;
    }
    REQUIRE(read_and_write(&first, &second, &error), "once written: %s", error.statement);
    store(&second);
    REQUIRE(first.bytes == second.bytes && memcmp(first.data, second.data, first.bytes) == 0,
            "reading and writing change it");
    memcpy(latest_accepted.data, data, latest_accepted.bytes = bytes);
    accepted++;
    return 0;
}
