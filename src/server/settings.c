#include "server/settings.h"

#include "engine/cpu/backend.h"

#include <string.h>

#define MIN_MILLISECONDS 100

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
        settings->worker.device = DEVICE_AUTO;
    else if (strcmp(value, "cpu") == 0)
        settings->worker.device = DEVICE_CPU;
    else if (strcmp(value, "cuda") == 0 ||
             (strncmp(value, "cuda:", 5) == 0 && text_parse_count(value + 5, &ordinal) &&
              ordinal < 1000))
        settings->worker.device = DEVICE_CUDA;
    else
        return false;
    settings->worker.ordinal = (int)ordinal;
    return true;
}

static bool set_host_memory(struct settings *settings, const char *value)
{
    return text_parse_bytes(value, &settings->host_memory) && settings->host_memory > 0;
}

static bool set_device_memory(struct settings *settings, const char *value)
{
    return text_parse_bytes(value, &settings->device_memory) && settings->device_memory > 0;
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
    settings->worker.threads = (int)threads;
    return true;
}

static bool set_lease(struct settings *settings, const char *value)
{
    return text_parse_milliseconds(value, &settings->lease_milliseconds) &&
           settings->lease_milliseconds >= MIN_MILLISECONDS;
}

static bool set_retention(struct settings *settings, const char *value)
{
    return text_parse_milliseconds(value, &settings->retention_milliseconds) &&
           settings->retention_milliseconds >= MIN_MILLISECONDS;
}

static bool set_idle_release(struct settings *settings, const char *value)
{
    settings->idle_milliseconds = UINT64_MAX;
    return strcmp(value, "never") == 0 ||
           (text_parse_milliseconds(value, &settings->idle_milliseconds) &&
            settings->idle_milliseconds >= MIN_MILLISECONDS);
}

static bool set_auth(struct settings *settings, const char *value)
{
    return settings->without_auth = strcmp(value, "none") == 0;
}

static bool set_private(struct settings *settings, const char *value)
{
    (void)value;
    return settings->is_private = true;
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
     "What to compute on. Default: auto, which is the first GPU if it works, or else the CPU.",
     set_device},
    {"--host-memory", "a size such as 512M or 2G",
     "The host-memory budget. Default: half of the machine, or the cgroup's limit if lower.",
     set_host_memory},
    {"--device-memory", "a size such as 512M or 2G",
     "The most to take of the device's memory. Default: what is free, less 512M.",
     set_device_memory},
    {"--state-dir", "a directory", "Where parked workspaces go. Default: ~/.local/state/recurd.",
     set_state_directory},
    {"--threads", "a number from 1 to 64",
     "Threads of the CPU device. Default: the cores, up to 16.", set_threads},
    {"--idle-release", "never, or a time of 100ms or more, such as 5m",
     "How long an unused device is kept before its worker exits. Default: 5m.", set_idle_release},
    {"--lease", "a time of 100ms or more, such as 60s",
     "How long an unused workspace stays in memory. Default: 60s.", set_lease},
    {"--retention", "a time of 100ms or more, such as 7d",
     "How long an unused workspace stays on the disk. Default: 7d.", set_retention},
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
        fprintf(to, "%-16s %s%s%s\n", flag->name, flag->form ? flag->form : "",
                flag->form ? "\n                 " : "", flag->help);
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
    *settings = (struct settings){.device = "auto",
                                  .idle_milliseconds = UINT64_C(5) * 60 * 1000,
                                  .lease_milliseconds = UINT64_C(60) * 1000,
                                  .retention_milliseconds = UINT64_C(7) * 24 * 3600 * 1000};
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
    if (settings->listen && strncmp(settings->listen, "unix:", 5) != 0 && !settings->without_auth)
        return FAIL(error, ERROR_INVALID, "Add --auth none to accept that, or use a unix socket.",
                    "Whoever can reach %s could use the daemon", settings->listen);
    if (settings->is_private && !settings->state_directory)
        return FAIL(error, ERROR_INVALID, "Give it a directory of its own.",
                    "--private needs --state-dir, because it removes that directory");
    return true;
}
