#include "server/settings.h"

#include "engine/cpu/backend.h"

#include <string.h>

#define MIN_MILLISECONDS 100
#define MINUTE_MILLISECONDS (UINT64_C(60) * 1000)
#define NEVER UINT64_MAX

static bool set_listen(struct settings *settings, const char *value)
{
    settings->listen = value;
    const char *colon = strrchr(value, ':');
    uint64_t port;
    if (strncmp(value, "unix:", 5) == 0)
        return value[5] != '\0';
    return colon && colon != value && text_parse_count(colon + 1, &port) && port <= UINT16_MAX;
}

static bool set_device(struct settings *settings, const char *value)
{
    uint64_t ordinal = 0;
    settings->device = value;
    if (strcmp(value, "auto") == 0)
        settings->worker.device.kind = DEVICE_AUTO;
    else if (strcmp(value, "cpu") == 0)
        settings->worker.device.kind = DEVICE_CPU;
    else if (strcmp(value, "cuda") == 0 ||
             (strncmp(value, "cuda:", 5) == 0 && text_parse_count(value + 5, &ordinal) &&
              ordinal < 1000))
        settings->worker.device.kind = DEVICE_CUDA;
    else
        return false;
    settings->worker.device.ordinal = strchr(value, ':') ? (int)ordinal : ANY_CARD;
    return true;
}

static bool set_host_memory(struct settings *settings, const char *value)
{
    return text_parse_bytes(value, &settings->host_memory) && settings->host_memory > 0;
}

static bool set_disk_quota(struct settings *settings, const char *value)
{
    return text_parse_bytes(value, &settings->disk_quota) && settings->disk_quota > 0;
}

static bool set_device_memory(struct settings *settings, const char *value)
{
    return text_parse_bytes(value, &settings->worker.device.cap_bytes) &&
           settings->worker.device.cap_bytes > 0;
}

static bool set_state_directory(struct settings *settings, const char *value)
{
    settings->state_directory = value;
    return value[0] != '\0';
}

static bool set_threads(struct settings *settings, const char *value)
{
    uint64_t threads;
    if (!text_parse_count(value, &threads) || threads < 1 || threads > MAX_THREADS)
        return false;
    settings->worker.device.threads = (int)threads;
    return true;
}

static bool set_growth(struct settings *settings, const char *value)
{
    bool reserves = strcmp(value, "reserve") == 0;
    settings->worker.device.growth = reserves ? GROWTH_RESERVE : GROWTH_GROW;
    return reserves || strcmp(value, "grow") == 0;
}

static bool set_without(struct settings *settings, const char *value)
{
    static const char *const names[] = {"fused-optimizer", "persistent", "replay",
                                        "device-metrics"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(value, names[i]) == 0) {
            settings->worker.device.speedups &= ~(1u << (FIRST_SPEEDUP + i));
            return true;
        }
    }
    return false;
}

static bool set_tf32(struct settings *settings, const char *value)
{
    (void)value;
    settings->worker.device.speedups |= 1u << PATH_TF32;
    return true;
}

static bool parse_time(const char *value, uint64_t *milliseconds)
{
    *milliseconds = NEVER;
    return strcmp(value, "never") == 0 ||
           (text_parse_milliseconds(value, milliseconds) && *milliseconds >= MIN_MILLISECONDS);
}

static bool set_lease(struct settings *settings, const char *value)
{
    return parse_time(value, &settings->lease_milliseconds) &&
           settings->lease_milliseconds != NEVER;
}

static bool set_retention(struct settings *settings, const char *value)
{
    return parse_time(value, &settings->retention_milliseconds);
}

static bool set_idle_release(struct settings *settings, const char *value)
{
    return parse_time(value, &settings->idle_milliseconds);
}

static bool set_hang_timeout(struct settings *settings, const char *value)
{
    return parse_time(value, &settings->hang_milliseconds);
}

static bool set_snapshot_interval(struct settings *settings, const char *value)
{
    return parse_time(value, &settings->worker.snapshot_milliseconds);
}

static bool set_auth(struct settings *settings, const char *value)
{
    return settings->without_auth = strcmp(value, "none") == 0;
}

static bool set_private(struct settings *settings, const char *value)
{
    (void)value;
    return settings->worker.is_private = true;
}

static bool set_help(struct settings *settings, const char *value)
{
    (void)value;
    return settings->wants_help = true;
}

static const struct flag {
    const char *name;
    const char *form; /* NULL if it takes no value */
    const char *help;
    bool (*set)(struct settings *settings, const char *value);
} flags[] = {
    {"--listen", "unix:PATH or HOST:PORT",
     "Where to serve. Default: a socket in the runtime directory that only you can open.",
     set_listen},
    {"--device", "auto, cpu, cuda or cuda:N",
     "What to compute on. Default: auto, which is every GPU that works, or else the CPU.",
     set_device},
    {"--host-memory", "a size such as 512M or 2G",
     "The host-memory budget. Default: half of the machine, or the cgroup's limit if lower.",
     set_host_memory},
    {"--device-memory", "a size such as 512M or 2G",
     "The most to take of the device's memory. Default: what is free, less 512M.",
     set_device_memory},
    {"--state-dir", "a directory",
     "Where parked workspaces and data sets go. Default: ~/.local/state/recurd.",
     set_state_directory},
    {"--disk-quota", "a size such as 50G",
     "The most that uploaded data sets may take. Default: half of the free disk.", set_disk_quota},
    {"--threads", "a number from 1 to 64",
     "Threads of the CPU device. Default: the cores, up to 16.", set_threads},
    {"--memory-growth", "grow or reserve",
     "Take device memory as it is needed, or all of --device-memory at once. Default: grow.",
     set_growth},
    {"--without", "fused-optimizer, persistent, replay or device-metrics",
     "Switch off one of the GPU's speed-ups. It may be repeated.", set_without},
    {"--tf32", NULL, "Let a GPU round the factors of products to 10 bits, for speed.", set_tf32},
    {"--hang-timeout", "never, or a time of 100ms or more, such as 10m",
     "How long a worker may be silent before it is replaced. Default: 10m.", set_hang_timeout},
    {"--snapshot-interval", "never, or a time of 100ms or more, such as 60s",
     "How often a changed workspace is saved, to survive a fault. Default: 60s.",
     set_snapshot_interval},
    {"--idle-release", "never, or a time of 100ms or more, such as 5m",
     "How long an unused device is kept before its worker exits. Default: 5m; with reserve, never.",
     set_idle_release},
    {"--lease", "a time of 100ms or more, such as 60s",
     "How long an unused workspace stays in memory. Default: 60s.", set_lease},
    {"--retention", "a time of 100ms or more, such as 7d",
     "How long an unused workspace or data set stays on the disk. Default: 7d.", set_retention},
    {"--auth", "none", "Needed with HOST:PORT: whoever reaches the port may use the daemon.",
     set_auth},
    {"--private", NULL, "Exit when standard input closes, keep nothing, and remove --state-dir.",
     set_private},
    {"--help", NULL, "Print this.", set_help},
};

void settings_print_help(FILE *to)
{
    fputs("Usage: recurd serve [FLAGS]\n\n", to);
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        fprintf(to, "%-20s %s%s%s\n", flag->name, flag->form ? flag->form : "",
                flag->form ? "\n                     " : "", flag->help);
}

static const struct flag *find_flag(const char *argument)
{
    size_t length = strcspn(argument, "=");
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (strlen(flag->name) == length && strncmp(flag->name, argument, length) == 0)
            return flag;
    return NULL;
}

bool settings_parse(struct settings *settings, int count, char **arguments, struct error *error)
{
    static const char hint[] = "See recurd serve --help.";
    *settings =
        (struct settings){.argument_count = count,
                          .arguments = arguments,
                          .device = "auto",
                          .lease_milliseconds = MINUTE_MILLISECONDS,
                          .retention_milliseconds = 7 * MINUTE_MILLISECONDS * 60 * 24,
                          .job_retention_milliseconds = 30 * MINUTE_MILLISECONDS * 60 * 24,
                          .hang_milliseconds = 10 * MINUTE_MILLISECONDS,
                          .worker = {.device = {.ordinal = ANY_CARD, .speedups = DEFAULT_SPEEDUPS},
                                     .snapshot_milliseconds = MINUTE_MILLISECONDS}};
    for (int i = 0; i < count; i++) {
        const struct flag *flag = find_flag(arguments[i]);
        if (!flag)
            return FAIL(error, ERROR_INVALID, hint, "Unknown flag \"%s\"", arguments[i]);
        const char *equals = strchr(arguments[i], '='), *value = equals ? equals + 1 : "";
        if (flag->form && !equals && i + 1 < count)
            value = arguments[++i];
        if ((equals && !flag->form) || !flag->set(settings, value))
            return FAIL(error, ERROR_INVALID, hint, "%s takes %s, not \"%s\"", flag->name,
                        flag->form ? flag->form : "no value", value);
    }
    if (settings->idle_milliseconds == 0)
        settings->idle_milliseconds =
            settings->worker.device.growth == GROWTH_RESERVE ? NEVER : 5 * MINUTE_MILLISECONDS;
    if (settings->listen && strncmp(settings->listen, "unix:", 5) != 0 && !settings->without_auth)
        return FAIL(error, ERROR_INVALID, "Add --auth none to accept that, or use a unix socket.",
                    "Whoever can reach %s could use the daemon", settings->listen);
    if (settings->worker.is_private && !settings->state_directory)
        return FAIL(error, ERROR_INVALID, "Give it a directory of its own.",
                    "--private needs --state-dir, because it removes that directory");
    return true;
}

struct quota settings_quota(const struct settings *settings, const char *user)
{
    (void)user;
    return settings->quota;
}

bool settings_is_admin(const struct settings *settings, const char *user)
{
    (void)settings, (void)user;
    return false;
}
