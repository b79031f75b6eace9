/* The flags of `recurd serve`. */
#ifndef RECURD_SERVER_SETTINGS_H
#define RECURD_SERVER_SETTINGS_H

#include "wire/channel.h"

#include <stdio.h>

#define EXIT_USAGE 2

/* What one user may hold at a time; 0 is no limit. */
struct quota {
    uint64_t host_bytes, device_bytes, disk_bytes, streams, jobs;
};

struct settings {
    int argument_count;
    char **arguments;
    const char *listen, *state_directory; /* NULL for the default */
    const char *device;                   /* as given */
    uint64_t host_memory, disk_quota;     /* 0 for the default */
    uint64_t lease_milliseconds, retention_milliseconds, idle_milliseconds, hang_milliseconds;
    uint64_t job_retention_milliseconds;
    struct quota quota;
    bool without_auth, wants_help, is_restarted;
    struct worker_settings worker;
};

/* The settings point into the arguments. */
bool settings_parse(struct settings *settings, int count, char **arguments, struct error *error);
struct quota settings_quota(const struct settings *settings, const char *user);
/* Whether --admin names the user. */
bool settings_is_admin(const struct settings *settings, const char *user);
void settings_print_help(FILE *to);

#endif
