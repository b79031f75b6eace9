/* The ids of what users keep. Each of their files starts with its owner's number, and is named only
 * by digits that the daemon has drawn or checked. */
#ifndef RECURD_WIRE_NAMES_H
#define RECURD_WIRE_NAMES_H

#include <stdbool.h>
#include <stdint.h>

#define OWNER_DIGITS 8
#define NO_OWNER 0
/* The owner's digits, and then random ones. A job's id is made the same way. */
/* The last so many stand for an id where people read or type it. */
#define SHORT_ID_DIGITS 6
#define WORKSPACE_ID_DIGITS 32
#define DATASET_ID_DIGITS 64
#define SNAPSHOT_SUFFIX ".safetensors"
#define PARTIAL_SUFFIX ".partial"

struct workspace_id {
    char text[WORKSPACE_ID_DIGITS + 1];
};

/* OWNER-ID. */
struct dataset_name {
    char text[OWNER_DIGITS + 1 + DATASET_ID_DIGITS + 1];
};

/* Of an id or a file's name; NO_OWNER if it starts otherwise. */
uint32_t owner_of(const char *name);
/* Holds the owner's digits alone. */
struct workspace_id owner_id(uint32_t owner);

/* False unless the text starts with an id, followed by exactly `suffix`. */
bool workspace_id_parse(struct workspace_id *id, const char *text, const char *suffix);
/* False unless `id` is a SHA-256. */
bool dataset_name_make(struct dataset_name *name, uint32_t owner, const char *id);
/* What follows the data set's name that starts the text, or NULL if none does. */
const char *dataset_name_skip(const char *text);

#endif
