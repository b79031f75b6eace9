/* The state directory, which one daemon holds at a time. Workers write the snapshots in it. */
#ifndef RECURD_SERVER_STORE_H
#define RECURD_SERVER_STORE_H

#include "server/settings.h"

struct store {
    const struct settings *settings;
    char directory[PATH_MAX - 96];
    int lock; /* -1 until it is held */
};

/* Also sets the workers' snapshot directory. */
bool store_open(struct store *store, struct settings *settings, struct error *error);
/* A private daemon's store is removed. */
void store_close(struct store *store);

/* Restarts the retention of a workspace's snapshot. False if it has none. */
bool store_touch(const struct store *store, struct workspace_id id);
/* Deletes the snapshots whose retention is over, except those that `is_in_use`. */
void store_expire(const struct store *store,
                  bool (*is_in_use)(void *context, struct workspace_id id), void *context);

/* Makes a directory and its parents, for their owner alone. */
bool make_directories(const char *path, struct error *error);
/* False unless the text starts with an id, followed by exactly `suffix`. */
bool workspace_id_parse(struct workspace_id *id, const char *text, const char *suffix);

#endif
