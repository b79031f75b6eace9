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
/* A version of a published model has a key of 64 bits: its owner's number, and 32 random ones. */
#define MODEL_KEY_DIGITS 16
#define NO_MODEL 0
#define INSTANCE_SUFFIX_DIGITS 7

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

static inline uint32_t model_owner(uint64_t key)
{
    return (uint32_t)(key >> 32);
}

/* Of a published model's file, whole or partial; NO_MODEL for any other name. */
uint64_t model_key_of_file(const char *name);

/* An instance is a workspace that one user has of a version of a published model. It never changes,
 * and has no file of its own. Its id is that user's digits, an "m", the version's key and a suffix,
 * so workspace_id_parse refuses it. */
struct workspace_id instance_id(uint32_t user, uint64_t key, const char *suffix);
/* The version's key, or NO_MODEL if the text is not an instance's id. */
uint64_t instance_model(const char *id);

static inline bool is_instance(const char *id)
{
    return instance_model(id) != NO_MODEL;
}

#endif
