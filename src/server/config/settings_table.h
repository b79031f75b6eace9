/* Every setting, once. `host-memory` is the flag --host-memory, the variable RECURD_HOST_MEMORY and
 * that key in the --config file. */
#ifndef RECURD_SERVER_CONFIG_SETTINGS_TABLE_H
#define RECURD_SERVER_CONFIG_SETTINGS_TABLE_H

#include "server/config/settings.h"

struct setting_kind {
    const char *form; /* completes "--name takes ..." */
    /* The value lasts as long as the settings do. */
    bool (*parse)(void *field, const char *value);
    bool is_switch, is_list, is_path;
};

struct setting {
    const char *name;
    const struct setting_kind *kind;
    size_t offset;     /* of its field in the settings */
    const char *usual; /* NULL if the field stays zero */
    const char *help;
    bool reloads, is_flag_only;
};

extern const struct setting setting_table[];
extern const size_t setting_count;

bool setting_is_user_name(const char *name);

#endif
