/* The settings of `recurd serve`. */
#ifndef RECURD_SERVER_CONFIG_SETTINGS_H
#define RECURD_SERVER_CONFIG_SETTINGS_H

#include "engine/graph/graph.h"
#include "server/config/token_list.h"
#include "wire/channel.h"

#define UNIX_PREFIX "unix:"

#define MAX_SETTINGS 48
#define MAX_LISTENERS 4
#define MAX_ADDRESS_BYTES 320
#define MAX_ADMINS 64
#define MAX_USER_SECTIONS 256

#define MAX_WEIGHT 100

/* What one user may hold at a time; 0 is no limit. */
struct quota {
    uint64_t host_bytes, device_bytes, disk_bytes, streams, jobs;
    uint64_t job_milliseconds; /* of device time, for each job */
    uint64_t weight;           /* in sharing a device's time; at least 1 */
};

struct addresses {
    size_t count;
    const char *items[MAX_LISTENERS];
};

/* Holds no pointer, so a reload can copy it. */
struct user_settings {
    struct quota quota; /* of a user without a section */
    size_t admin_count, section_count;
    char admins[MAX_ADMINS][MAX_NAME_BYTES + 1];
    struct user_section {
        char name[MAX_NAME_BYTES + 1];
        struct quota quota;
    } sections[MAX_USER_SECTIONS];
    struct token_list tokens;
};

struct tls_files {
    const char *certificate, *key, *client_authority; /* NULL if not given */
};

/* Large, and it points into itself: keep it in static memory, and do not copy it. */
struct settings {
    int argument_count;
    char **arguments;
    const char *config, *state_directory; /* NULL for the default */
    struct addresses listen;              /* none for the default */
    const char *http_listen;              /* NULL for none */
    unsigned socket_mode;                 /* 0 for the default */
    struct tls_files tls;
    const char *tokens; /* NULL if not given */
    bool reloads_itself;
    const char *device;               /* as given */
    uint64_t host_memory, disk_quota; /* 0 for the default */
    uint64_t lease_milliseconds, retention_milliseconds, idle_milliseconds, hang_milliseconds;
    uint64_t job_retention_milliseconds;
    struct user_settings users;
    bool without_auth, without_tls, uses_tf32, wants_help, is_restarted;
    bool exits_when_unused;
    struct worker_settings worker;

    uint32_t checksums[MAX_SETTINGS]; /* of what each setting was given */
    uint32_t files_stamp;             /* from before the tokens and the TLS files were read */
    size_t text_bytes;
    char text[32 * KIB];
};

/* NULL if the user has none. */
const struct user_section *settings_find_section(const struct user_settings *users,
                                                 const char *name);
struct quota settings_quota(const struct settings *settings, const char *user);
/* Whether --admin names the user. */
bool settings_is_admin(const struct settings *settings, const char *user);

#endif
