/* Published models. A version is a row in the database and a snapshot in models/, which never
 * changes. The file is on the disk before its row is, and stays until the row has gone. So a crash
 * can leave only a file without a row, and the next start deletes that. */
#ifndef RECURD_SERVER_STORAGE_MODELS_H
#define RECURD_SERVER_STORAGE_MODELS_H

#include "server/storage/tmpfs.h"

#define MAX_MODEL_NAME_BYTES 128
#define MAX_MODEL_VERSIONS 1024 /* of one user, in all their models */
#define MAX_MODEL_SHARES 64

struct models {
    const struct worker_settings *settings;
    struct database *database;
    struct tmpfs *tmpfs;
};

/* Someone who looks for models. They find their own and those that are shared with them. */
struct model_user {
    uint32_t number;
    const char *name;
    bool is_admin; /* who finds all */
};

struct model_version {
    int64_t number, model; /* its row, and its model's */
    uint64_t key;          /* see wire/names.h */
    char owner[MAX_TOKEN_USER_BYTES + 1], name[MAX_MODEL_NAME_BYTES + 1];
    uint32_t version;
    double published_at;
    uint64_t bytes;
    bool is_public;
};

struct model_shares {
    size_t count;
    char users[MAX_MODEL_SHARES][MAX_TOKEN_USER_BYTES + 1];
};

/* Deletes the files that no version names. Only while nothing is being published. */
void models_sweep(struct models *models);
/* For a private daemon that is stopping. */
void models_clear(struct models *models);

/* `number` 0 is the latest. A version that the user may not use is ERROR_NOT_FOUND too. */
bool models_find(struct models *models, struct model_user user, const char *owner, const char *name,
                 uint32_t number, struct model_version *version, struct error *error);
/* The version that was published with that request id. Its `number` is 0 if there is none. */
bool models_find_published(struct models *models, struct model_user owner, const char *name,
                           const char *request_id, struct model_version *version,
                           struct error *error);
/* ERROR_NOT_FOUND unless there is such a version, and the user may use it. */
bool models_check_use(struct models *models, struct model_user user, uint64_t key,
                      struct error *error);
/* The versions that the user may use, from that row on. Read them with model_version_next. */
struct query models_list(struct models *models, struct model_user user, uint64_t first_number);
bool model_version_next(struct query *query, struct model_version *version);

bool models_read_shares(struct models *models, int64_t model, struct model_shares *shares,
                        struct error *error);
/* A packed recurd.v1.ModelSignature. `to` has MAX_MESSAGE_BYTES. */
bool models_read_signature(struct models *models, int64_t number, uint8_t *to, size_t *bytes,
                           struct error *error);

/* Whether the user may have one more version. */
bool models_have_room(struct models *models, struct model_user owner, struct error *error);
/* Draws a key that no file has. */
bool models_draw_key(const struct models *models, uint32_t owner, uint64_t *key,
                     struct error *error);

struct new_version {
    const char *name, *request_id;
    uint64_t key, bytes;
    const uint8_t *signature;
    size_t signature_bytes;
};

/* Enters a file as the next version of its owner's model of that name. */
bool models_add(struct models *models, const struct new_version *version, struct error *error);

struct share_change {
    const struct model_version *latest;
    char *const *users;
    size_t user_count;
    bool everyone, revokes;
};

/* Makes all of the change, or none. */
bool models_change_shares(struct models *models, const struct share_change *change,
                          struct error *error);

/* Deletes the owner's versions, oldest first, and adds them to `deleted`. A `model` or a `version`
 * of 0 stands for all. */
bool models_delete(struct models *models, uint32_t owner, int64_t model, uint32_t version,
                   uint32_t *deleted, struct error *error);
/* Ends what others have shared with a user, whose name may be given to someone new. */
bool models_forget_user(struct models *models, const char *name, struct error *error);

#endif
