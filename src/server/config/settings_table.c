#include "server/config/settings_table.h"

#include "engine/backend/cpu/backend.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MIN_MILLISECONDS 100

/* The place of the value among the words, which end with NULL; -1 if it is not there. */
static int find_word(const char *value, const char *const *words)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(value, words[i]) == 0)
            return i;
    return -1;
}
#define FIND_WORD(value, ...) find_word(value, (const char *const[]){__VA_ARGS__, NULL})

static bool parse_switch(void *field, const char *value)
{
    int place = FIND_WORD(value, "false", "true", "no", "yes", "off", "on", "0", "1");
    *(bool *)field = place % 2;
    return place >= 0;
}

static bool parse_path(void *field, const char *value)
{
    *(const char **)field = value;
    return value[0] != '\0';
}

static bool parse_size(void *field, const char *value)
{
    return text_parse_bytes(value, field) && *(uint64_t *)field > 0;
}

static bool parse_no_limit(void *field, const char *value)
{
    *(uint64_t *)field = 0;
    return FIND_WORD(value, "none", "unlimited") >= 0;
}

static bool parse_size_limit(void *field, const char *value)
{
    return parse_no_limit(field, value) || parse_size(field, value);
}

static bool parse_count_limit(void *field, const char *value)
{
    return parse_no_limit(field, value) ||
           (text_parse_count(value, field) && *(uint64_t *)field > 0);
}

static bool parse_time(void *field, const char *value)
{
    return text_parse_milliseconds(value, field) && *(uint64_t *)field >= MIN_MILLISECONDS;
}

static bool parse_time_or_never(void *field, const char *value)
{
    *(uint64_t *)field = UINT64_MAX;
    return strcasecmp(value, "never") == 0 || parse_time(field, value);
}

static bool parse_lifetime(void *field, const char *value)
{
    return parse_time_or_never(field, value) &&
           (*(uint64_t *)field == UINT64_MAX || text_parse_lifetime(value, field));
}

static bool parse_time_limit(void *field, const char *value)
{
    return parse_no_limit(field, value) || parse_time(field, value);
}

static bool parse_weight(void *field, const char *value)
{
    return text_parse_count(value, field) && *(uint64_t *)field >= 1 &&
           *(uint64_t *)field <= MAX_WEIGHT;
}

static bool parse_address(void *field, const char *value)
{
    struct addresses *addresses = field;
    if (addresses->count == MAX_LISTENERS || !text_is_printable(value))
        return false;
    addresses->items[addresses->count++] = value;
    if (strncmp(value, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0)
        return value[strlen(UNIX_PREFIX)] != '\0';
    const char *colon = strrchr(value, ':');
    uint64_t port;
    return colon && colon != value && !strchr(value, '/') && text_parse_count(colon + 1, &port) &&
           port <= UINT16_MAX;
}

static bool parse_http_address(void *field, const char *value)
{
    bool is_off = strcasecmp(value, "none") == 0;
    *(const char **)field = is_off ? NULL : value;
    return is_off || (strncmp(value, UNIX_PREFIX, strlen(UNIX_PREFIX)) != 0 &&
                      parse_address(&(struct addresses){0}, value));
}

static bool parse_mode(void *field, const char *value)
{
    unsigned long mode = strtoul(value, NULL, 8);
    *(unsigned *)field = (unsigned)mode;
    return value[strspn(value, "01234567")] == '\0' && mode >= 0600 && mode <= 0777;
}

bool setting_is_user_name(const char *name)
{
    return name[0] && strlen(name) <= MAX_NAME_BYTES && text_is_printable(name) &&
           !strpbrk(name, " ,;\"");
}

static bool parse_admin(void *field, const char *value)
{
    struct user_settings *users = field;
    if (users->admin_count == MAX_ADMINS || !setting_is_user_name(value))
        return false;
    return text_copy(users->admins[users->admin_count++], sizeof *users->admins, value);
}

static bool parse_device(void *field, const char *value)
{
    struct settings *settings = field;
    uint64_t ordinal = 0;
    const char *colon = strchr(value, ':');
    size_t length = colon ? (size_t)(colon - value) : strlen(value);
    for (enum device_kind kind = DEVICE_AUTO; kind <= LAST_DEVICE_KIND; kind++) {
        const char *name = device_kind_name(kind);
        if (strlen(name) != length || strncasecmp(value, name, length) != 0)
            continue;
        if (colon &&
            (kind < DEVICE_CUDA || !text_parse_count(colon + 1, &ordinal) || ordinal > 999))
            return false;
        settings->device = value;
        settings->worker.device.kind = kind;
        settings->worker.device.ordinal = colon ? (int)ordinal : ANY_GPU;
        return true;
    }
    return false;
}

static bool parse_threads(void *field, const char *value)
{
    uint64_t threads;
    if (!text_parse_count(value, &threads) || threads < 1 || threads > MAX_THREADS)
        return false;
    *(int *)field = (int)threads;
    return true;
}

static bool parse_growth(void *field, const char *value)
{
    int place = FIND_WORD(value, "grow", "reserve");
    ((struct device_request *)field)->growth = place == 1 ? GROWTH_RESERVE : GROWTH_GROW;
    return place >= 0;
}

static bool parse_speedup(void *field, const char *value)
{
    int place = FIND_WORD(value, SPEEDUP_WORDS);
    if (place >= 0)
        ((struct device_request *)field)->speedups &= ~(1u << (FIRST_SPEEDUP + place));
    return place >= 0;
}

static bool parse_auth(void *field, const char *value)
{
    int place = FIND_WORD(value, "token", "none");
    *(bool *)field = place == 1;
    return place >= 0;
}

static bool parse_log_format(void *field, const char *value)
{
    int place = FIND_WORD(value, "text", "json");
    *(bool *)field = place == 1;
    return place >= 0;
}

static bool parse_log_level(void *field, const char *value)
{
    int place = FIND_WORD(value, "info", "warning", "error");
    if (place >= 0)
        *(enum log_level *)field = (enum log_level)place;
    return place >= 0;
}

static const struct setting_kind on_off = {"true or false", parse_switch, .is_switch = true};
static const struct setting_kind file = {"a file", parse_path, .is_path = true};
static const struct setting_kind directory = {"a directory", parse_path, .is_path = true};
static const struct setting_kind size = {"a size such as 512M or 2G", .parse = parse_size};
static const struct setting_kind size_limit = {"none, or a size such as 512M or 2G",
                                               .parse = parse_size_limit};
static const struct setting_kind count_limit = {"none, or a number from 1 up",
                                                .parse = parse_count_limit};
static const struct setting_kind time_span = {"a time of 100ms or more with its unit, such as 60s",
                                              .parse = parse_time};
static const struct setting_kind time_or_never = {
    "never, or a time of 100ms or more with its unit, such as 30s or 5min",
    .parse = parse_time_or_never};
static const struct setting_kind lifetime = {
    "never, or a time of 100ms or more in ms, s, min, h or d, such as 180d",
    .parse = parse_lifetime};

#define THEN_COMMA() ", "
#define THEN_OR() " or "
#define KIND(form, ...)                                                                            \
    &(const struct setting_kind)                                                                   \
    {                                                                                              \
        form, .parse = __VA_ARGS__                                                                 \
    }
#define FIELD(name) offsetof(struct settings, name)
#define WHOLE 0

const struct setting setting_table[] = {
    {"config", &file, FIELD(config), .help = "Settings, one NAME = VALUE on each line."},
    {"listen", KIND("unix:PATH or HOST:PORT, up to 4 times", parse_address, .is_list = true),
     FIELD(listen),
     .help = "Where to serve. Default: a socket in the runtime directory that only you can open."},
    {"http-listen", KIND("none or HOST:PORT", parse_http_address), FIELD(http_listen), "none",
     .help = "Where to serve the web page, /metrics, /healthz and /readyz."},
    {"socket-mode", KIND("an octal mode such as 0660", parse_mode), FIELD(socket_mode),
     .help = "Who may open the unix socket. Default: 0666 with --listen, otherwise 0600."},
    {"auth", KIND("token or none", parse_auth), FIELD(without_auth), "token",
     .help = "With none, whoever reaches a TCP port may use the daemon."},
    {"admin", KIND("a user's name without spaces, up to 64 times", parse_admin, .is_list = true),
     FIELD(users), .help = "A user who may see and manage everyone's work.", .reloads = true},
    {"tokens", &file, FIELD(tokens),
     .help = "Tokens besides those of recurd token create, one USER = TOKEN on each line.",
     .reloads = true},
    {"auto-reload", &on_off, FIELD(reloads_itself),
     .help = "Act as on SIGHUP when the config file, the tokens or a TLS file changes."},
    {"tls-cert", &file, FIELD(tls.certificate),
     .help = "The certificate chain for TCP ports, in PEM. See recurd certificate.",
     .reloads = true},
    {"tls-key", &file, FIELD(tls.key), .help = "Its private key.", .reloads = true},
    {"tls-client-ca", &file, FIELD(tls.client_authority),
     .help = "Ask each client for a certificate that one of those in this file has signed.",
     .reloads = true},
    {"no-tls", &on_off, FIELD(without_tls), .help = "Allow a port beyond loopback without TLS."},
    {"device", KIND("auto, cpu, cuda, cuda:N, opencl or opencl:N", parse_device), WHOLE, "auto",
     .help = "What to compute on; auto is every GPU that works, or else the CPU."},
    {"host-memory", &size, FIELD(host_memory),
     .help = "The host-memory budget. Default: half of the machine, or the cgroup's limit if "
             "lower."},
    {"device-memory", &size, FIELD(worker.device.cap_bytes),
     .help = "The most to take of the device's memory. Default: what is free, less 512M."},
    {"state-dir", &directory, FIELD(state_directory),
     .help = "Where jobs, workspaces and data sets go. Default: ~/.local/state/recurd."},
    {"disk-quota", &size, FIELD(disk_quota),
     .help = "The most that uploaded data sets may take. Default: half of the free disk."},
    {"user-host-memory", &size_limit, FIELD(users.quota.host_bytes), "none",
     "The most host memory for one user.", .reloads = true},
    {"user-device-memory", &size_limit, FIELD(users.quota.device_bytes), "none",
     "The most device memory for one user.", .reloads = true},
    {"user-disk", &size_limit, FIELD(users.quota.disk_bytes), "none", "The most disk for one user.",
     .reloads = true},
    {"user-streams", &count_limit, FIELD(users.quota.streams), "none",
     "The most streams that one user has open.", .reloads = true},
    {"user-jobs", &count_limit, FIELD(users.quota.jobs), "none",
     "The most jobs that one user has running.", .reloads = true},
    {"user-job-time",
     KIND("none, or a time of 100ms or more with its unit, such as 12h", parse_time_limit),
     FIELD(users.quota.job_milliseconds), "none", "The most device time for one job.",
     .reloads = true},
    {"user-weight", KIND("a whole number from 1 to 100", parse_weight), FIELD(users.quota.weight),
     "1", "Users share a device's time in proportion to this.", .reloads = true},
    {"threads", KIND("a number from 1 to 64", parse_threads), FIELD(worker.device.threads),
     .help = "Threads of the CPU device. Default: the cores, up to 16."},
    {"memory-growth", KIND("grow or reserve", parse_growth), FIELD(worker.device), "grow",
     .help = "Take device memory as it is needed, or all of --device-memory at once."},
    {"without", KIND(SPEEDUP_WORDS_WITH(THEN_COMMA, THEN_OR), parse_speedup, .is_list = true),
     FIELD(worker.device), .help = "Switch off one of the GPU's speed-ups. It may be repeated."},
    {"tf32", &on_off, FIELD(uses_tf32),
     .help = "Let a GPU round the factors of products to 10 bits, for speed."},
    {"hang-timeout", &time_or_never, FIELD(hang_milliseconds), "10m",
     .help = "How long a worker may be silent before it is replaced."},
    {"snapshot-interval", &time_or_never, FIELD(worker.snapshot_milliseconds), "60s",
     .help = "How often a workspace is saved while it keeps changing. With never, an idle one is "
             "not saved either."},
    {"idle-release", &time_or_never, FIELD(idle_milliseconds),
     .help = "How long an unused device is kept before its worker exits. Default: 5m; with "
             "reserve, never."},
    {"lease", &time_span, FIELD(lease_milliseconds), "60s",
     .help = "How long an unused workspace stays in memory."},
    {"retention", &lifetime, FIELD(retention_milliseconds), "7d",
     .help = "How long an unused workspace or data set stays on the disk."},
    {"job-retention", &lifetime, FIELD(job_retention_milliseconds), "never",
     .help = "How long a job is kept once it has ended."},
    {"log-format", KIND("text or json", parse_log_format), FIELD(worker.log.is_json), "text",
     .help = "How the log on standard error is written."},
    {"log-level", KIND("info, warning or error", parse_log_level), FIELD(worker.log.least_level),
     "info", .help = "The least serious events to log."},
    {"private", &on_off, FIELD(worker.is_private),
     .help = "Exit when standard input closes, keep nothing, and remove --state-dir.",
     .is_flag_only = true},
    {"exit-when-unused", &on_off, FIELD(exits_when_unused),
     .help = "Exit after twice --lease with no job to run and no client.", .is_flag_only = true},
    {"help", &on_off, FIELD(wants_help), .help = "Print this.", .is_flag_only = true},
};

const size_t setting_count = COUNT_OF(setting_table);
_Static_assert(COUNT_OF(setting_table) <= MAX_SETTINGS, "raise MAX_SETTINGS");
