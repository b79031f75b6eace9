/* What the writer and the reader of snapshots agree on. */
#ifndef RECURD_ENGINE_RUNTIME_SNAPSHOT_FORMAT_H
#define RECURD_ENGINE_RUNTIME_SNAPSHOT_FORMAT_H

#include "base/util.h"

#define SNAPSHOT_FORMAT "recurd-snapshot-1"
#define SNAPSHOT_GRAPH_PREFIX "__graph__/"
#define SNAPSHOT_RESULTS "__results__"
#define SNAPSHOT_NOTE "__note__"
#define SNAPSHOT_MAX_HEADER_BYTES (2 * MIB)
#define SNAPSHOT_CHUNK_BYTES (512 * KIB)
/* The most page cache that one snapshot occupies as it is written. */
#define SNAPSHOT_CACHED_BYTES (4 * MIB)

/* The header starts with this, so the checksum has a fixed place. It is the CRC-32 of the whole
 * file with its own digits as zeros. */
#define SNAPSHOT_OPENING "{\"__metadata__\":{\"crc32\":\""
#define SNAPSHOT_CHECKSUM_AT (sizeof(uint64_t) + sizeof SNAPSHOT_OPENING - 1)
#define SNAPSHOT_CHECKSUM_DIGITS 8

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files and messages are little-endian");

#endif
