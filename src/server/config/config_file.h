/* The syntax of the --config and --tokens files: `name = value` lines, `[sections]` and comments.
 */
#ifndef RECURD_SERVER_CONFIG_CONFIG_FILE_H
#define RECURD_SERVER_CONFIG_CONFIG_FILE_H

#include "base/error.h"

/* The strings may be changed, and last until the call returns. */
struct config_reader {
    const char *file_hint; /* for a file that cannot be read */
    bool (*section)(void *owner, char *title, struct error *error);
    /* `value` is NULL for a name alone, and still has its quotes. */
    bool (*entry)(void *owner, char *name, char *value, struct error *error);
    /* Fails, for a line that is neither. */
    bool (*other)(void *owner, char *line, struct error *error);
};

/* An error, the reader's too, begins with the file and the line. */
bool config_read(const char *path, const struct config_reader *reader, void *owner,
                 struct error *error);

/* Cuts the next item off `*rest`, without its quotes and the spaces around it. With `at_commas`
 * there may be more items; after the last, `*rest` is NULL. */
char *config_next_item(char **rest, bool at_commas, struct error *error);

#endif
