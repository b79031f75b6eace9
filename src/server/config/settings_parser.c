#include "server/config/settings_parser.h"

#include "base/permissions.h"
#include "server/config/config_file.h"
#include "server/config/settings_table.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <zlib.h>

#define USUAL_IDLE_MILLISECONDS (UINT64_C(5) * 60 * 1000)

static const char help_hint[] = "See recurd serve --help.";

/* In the order in which they are read. The first to give a setting decides it. */
enum source {
    FROM_NOWHERE,
    FROM_FLAGS,
    FROM_ENVIRONMENT,
    FROM_FILE
};

struct parser {
    struct settings *settings;
    enum source source, given_by[MAX_SETTINGS];
    struct user_section *section; /* the one being read */
    bool is_in_section[MAX_SETTINGS];
};

static char *keep(struct settings *settings, const char *head, size_t head_bytes, const char *tail,
                  struct error *error)
{
    char *kept = settings->text + settings->text_bytes;
    size_t room = sizeof settings->text - settings->text_bytes;
    if (head_bytes + strlen(tail) >= LESSER(room, (size_t)PATH_MAX)) {
        error_set(error, ERROR_INVALID, "One may have 4095 bytes, and all of them 32 KiB.",
                  "The settings' values are too long");
        return NULL;
    }
    settings->text_bytes += snprintf(kept, room, "%.*s%s", (int)head_bytes, head, tail) + 1;
    return kept;
}

/* No shell has expanded ~, and a file's paths must not depend on where the daemon is started. */
static char *keep_path(const struct parser *parser, const char *path, struct error *error)
{
    const char *home = getenv("HOME"), *config = parser->settings->config;
    if (home && strncmp(path, "~/", 2) == 0)
        return keep(parser->settings, home, strlen(home), path + 1, error);
    const char *slash = parser->source == FROM_FILE ? strrchr(config, '/') : NULL;
    if (slash && path[0] != '/' && path[0] != '\0')
        return keep(parser->settings, config, (size_t)(slash + 1 - config), path, error);
    return keep(parser->settings, "", 0, path, error);
}

/* NULL unless it is a quota. */
static void *field_in_quota(struct quota *quota, const struct setting *setting)
{
    size_t offset = setting->offset - offsetof(struct settings, users.quota);
    return offset < sizeof *quota ? (char *)quota + offset : NULL;
}

static void *field_for(struct parser *parser, const struct setting *setting, const char *value)
{
    /* A value that is overridden is still checked. */
    static struct settings overridden;
    size_t row = (size_t)(setting - setting_table);
    if (parser->section)
        return field_in_quota(&parser->section->quota, setting);
    if (parser->given_by[row] != FROM_NOWHERE && parser->given_by[row] != parser->source) {
        overridden.listen.count = overridden.users.admin_count = 0;
        return (char *)&overridden + setting->offset;
    }
    parser->given_by[row] = parser->source;
    uint32_t *checksum = &parser->settings->checksums[row];
    *checksum = (uint32_t)crc32_z(*checksum, (const Bytef *)value, strlen(value) + 1);
    return (char *)parser->settings + setting->offset;
}

/* `spelling` is the setting's name as it was written. */
static bool apply(struct parser *parser, const struct setting *setting, const char *spelling,
                  const char *value, struct error *error)
{
    const char *kept = setting->kind->is_path ? keep_path(parser, value, error)
                                              : keep(parser->settings, "", 0, value, error);
    return kept && (setting->kind->parse(field_for(parser, setting, kept), kept) ||
                    FAIL(error, ERROR_INVALID, help_hint, "%s takes %s, not \"%s\"", spelling,
                         setting->kind->form, value));
}

static bool apply_items(struct parser *parser, const struct setting *setting, const char *spelling,
                        char *items, struct error *error)
{
    bool is_list = setting->kind->is_list;
    while (items) {
        char *item = config_next_item(&items, is_list, error);
        if (!item)
            return false;
        /* The quotes may have been around the whole list. */
        bool ok = is_list && strchr(item, ',')
                      ? apply_items(parser, setting, spelling, item, error)
                      : (is_list && !*item) || apply(parser, setting, spelling, item, error);
        if (!ok)
            return false;
    }
    return true;
}

static const struct setting *find_setting(const char *name, size_t length)
{
    for (const struct setting *at = setting_table; at < setting_table + setting_count; at++)
        if (strlen(at->name) == length && strncmp(at->name, name, length) == 0)
            return at;
    return NULL;
}

static bool take_flag(void *owner, size_t row, char *value, struct error *error)
{
    char spelling[64] = "--";
    text_append(spelling, sizeof spelling, "%s", setting_table[row].name);
    return apply(owner, &setting_table[row], spelling, value ? value : "true", error);
}

static bool read_flags(struct parser *parser, const struct flag_group *more, int count,
                       char **arguments, struct error *error)
{
    struct flag_spec specs[MAX_SETTINGS];
    for (size_t row = 0; row < setting_count; row++) {
        const struct setting_kind *kind = setting_table[row].kind;
        specs[row] = (struct flag_spec){setting_table[row].name, kind->is_switch ? NULL : "value",
                                        kind->form, .may_have_value = true};
    }
    struct flag_group group = {specs, setting_count, take_flag, .owner = parser, .next = more};
    parser->source = FROM_FLAGS;
    return flags_parse(&group, help_hint, count, arguments, error);
}

static bool read_environment(struct parser *parser, struct error *error)
{
    parser->source = FROM_ENVIRONMENT;
    for (const struct setting *at = setting_table; at < setting_table + setting_count; at++) {
        char name[64] = "RECURD_";
        text_append(name, sizeof name, "%s", at->name);
        for (char *letter = name; *letter; letter++)
            *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
        const char *value = at->is_flag_only ? NULL : getenv(name);
        if (!value || !*value)
            continue;
        char *items = keep(parser->settings, "", 0, value, error);
        if (!items || !apply_items(parser, at, name, items, error))
            return false;
    }
    return true;
}

static bool begin_section(void *owner, char *title, struct error *error)
{
    struct parser *parser = owner;
    struct user_settings *users = &parser->settings->users;
    if (strncasecmp(title, "user", 4) != 0 || !isblank((unsigned char)title[4]))
        return FAIL(error, ERROR_INVALID, "The only kind is [user NAME].", "Unknown section [%s]",
                    title);
    char *rest = title + 4;
    const char *name = config_next_item(&rest, false, error);
    if (!name)
        return false;
    if (!setting_is_user_name(name))
        return FAIL(error, ERROR_INVALID, "Give each user a section of their own.",
                    "\"%s\" is not a user's name", name);
    if (settings_find_section(users, name))
        return FAIL(error, ERROR_INVALID, "Join the two.", "%s already has a section", name);
    if (users->section_count == MAX_USER_SECTIONS)
        return FAIL(error, ERROR_INVALID, "Set the usual quotas above the first section.",
                    "There are more than %d sections", MAX_USER_SECTIONS);
    parser->section = &users->sections[users->section_count++];
    /* Everyone's quotas are known by now, since they stand above the sections. */
    parser->section->quota = users->quota;
    memset(parser->is_in_section, 0, sizeof parser->is_in_section);
    return text_copy(parser->section->name, sizeof parser->section->name, name);
}

static bool read_entry(void *owner, char *name, char *value, struct error *error)
{
    struct parser *parser = owner;
    name += strspn(name, "-");
    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == '_' ? '-' : tolower((unsigned char)*letter));
    const struct setting *setting = find_setting(name, strlen(name));
    if (parser->section && !(setting && field_in_quota(&parser->section->quota, setting)))
        return FAIL(error, ERROR_INVALID,
                    "It takes the settings whose names start with user-. Others go above the first "
                    "section.",
                    "\"%s\" does not belong in a [user] section", name);
    if (!setting)
        return FAIL(error, ERROR_INVALID, help_hint, "Unknown setting \"%s\"", name);
    if (setting->is_flag_only || setting->offset == offsetof(struct settings, config))
        return FAIL(error, ERROR_INVALID, "Give it as a flag.", "%s cannot be set in a file", name);
    bool *was_given = &parser->is_in_section[setting - setting_table];
    if (*was_given && !setting->kind->is_list)
        return FAIL(error, ERROR_INVALID, "Remove one of the two.", "%s is set twice", name);
    *was_given = true;
    return value ? apply_items(parser, setting, name, value, error)
                 : apply(parser, setting, name, setting->kind->is_switch ? "true" : "", error);
}

static bool refuse_line(void *owner, char *line, struct error *error)
{
    (void)owner;
    return FAIL(error, ERROR_INVALID, "Write NAME = VALUE, [user NAME] or a # comment.",
                "\"%s\" cannot be read", line);
}

static bool read_file(struct parser *parser, struct error *error)
{
    static const struct config_reader reader = {"Check --config.", begin_section, read_entry,
                                                refuse_line};
    parser->source = FROM_FILE;
    return !parser->settings->config ||
           (permissions_check_path(parser->settings->config, error) &&
            config_read(parser->settings->config, &reader, parser, error));
}

static bool check_together(const struct settings *settings, struct error *error)
{
    const struct tls_files *tls = &settings->tls;
    if (!tls->certificate != !tls->key || (tls->client_authority && !tls->certificate))
        return FAIL(error, ERROR_INVALID, "recurd certificate makes them.",
                    "TLS needs both --tls-cert and --tls-key");
    if (tls->certificate && settings->without_tls)
        return FAIL(error, ERROR_INVALID, "Remove one of the two.",
                    "--no-tls contradicts --tls-cert");
    if (settings->worker.is_private && !settings->state_directory)
        return FAIL(error, ERROR_INVALID, "Give it a directory of its own.",
                    "--private needs --state-dir, because it removes that directory");
    return true;
}

uint32_t settings_stamp_files(const struct settings *settings)
{
    const char *paths[] = {settings->config, settings->tokens, settings->tls.certificate,
                           settings->tls.key, settings->tls.client_authority};
    uint32_t stamp = 0;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct stat status;
        if (!paths[i] || stat(paths[i], &status) != 0)
            continue;
        int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                           status.st_ctim.tv_nsec};
        stamp = (uint32_t)crc32_z(stamp, (const Bytef *)facts, sizeof facts);
    }
    return stamp;
}

bool settings_parse(struct settings *settings, int count, char **arguments, struct error *error)
{
    return settings_parse_with(settings, NULL, count, arguments, error);
}

bool settings_parse_with(struct settings *settings, const struct flag_group *more, int count,
                         char **arguments, struct error *error)
{
    memset(settings, 0, sizeof *settings);
    settings->argument_count = count;
    settings->arguments = arguments;
    struct device_request *device = &settings->worker.device;
    device->speedups = DEFAULT_SPEEDUPS;
    for (const struct setting *at = setting_table; at < setting_table + setting_count; at++)
        if (at->usual)
            at->kind->parse((char *)settings + at->offset, at->usual);
    struct parser parser = {.settings = settings};
    if (!read_flags(&parser, more, count, arguments, error))
        return false;
    if (settings->wants_help)
        return true;
    if (!read_environment(&parser, error) || !read_file(&parser, error))
        return false;
    if (settings->uses_tf32)
        device->speedups |= 1u << FEATURE_TF32;
    if (settings->idle_milliseconds == 0)
        settings->idle_milliseconds =
            device->growth == GROWTH_RESERVE ? UINT64_MAX : USUAL_IDLE_MILLISECONDS;
    settings->files_stamp = settings_stamp_files(settings);
    return check_together(settings, error) &&
           (!settings->tokens || token_list_read(&settings->users.tokens, settings->tokens, error));
}

void settings_adopt(struct settings *settings, const struct settings *fresh)
{
    settings->users = fresh->users;
    for (size_t row = 0; row < setting_count; row++)
        if (!setting_table[row].reloads && settings->checksums[row] != fresh->checksums[row])
            log_event(LOG_WARNING, "A setting has changed, but takes effect only after a restart.",
                      "setting", setting_table[row].name, NULL);
}

void settings_print_help(FILE *to)
{
    fputs("Usage: recurd serve [FLAGS]\n\n"
          "--host-memory is also RECURD_HOST_MEMORY in the environment and host-memory in the\n"
          "--config file, and so on. Flags beat the environment, which beats the file.\n\n",
          to);
    for (const struct setting *at = setting_table; at < setting_table + setting_count; at++) {
        fprintf(to, "--%-20s ", at->name);
        if (!at->kind->is_switch)
            fprintf(to, "%s\n%23s", at->kind->form, "");
        fputs(at->help, to);
        if (at->usual)
            fprintf(to, " Default: %s.", at->usual);
        fputs(at->reloads ? " SIGHUP reloads it.\n" : "\n", to);
    }
}
