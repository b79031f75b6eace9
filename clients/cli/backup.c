#include "cli/backup.h"

#include "cli/backup_steps.h"

#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: recurd backup TO      copy the daemon's state to a new directory, even while it runs\n"
    "       recurd restore FROM   check a backup, and copy it to an empty state directory\n\n"
    "The state directory is found as recurd serve finds it: give the same --state-dir DIR or\n"
    "--config FILE.\n";

/* Takes the one argument that is not a flag or a flag's value out of the list. */
static const char *take_directory(int *count, char **arguments)
{
    for (int i = 0; i < *count; i++) {
        const char *argument = arguments[i];
        if (argument[0] != '-') {
            for (--*count; i < *count; i++)
                arguments[i] = arguments[i + 1];
            return *argument ? argument : NULL;
        }
        i += !strchr(argument, '=') && strcmp(argument, "--help") != 0;
    }
    return NULL;
}

static int run(int count, char **arguments, backup_step *step, const char *done)
{
    static struct settings settings;
    struct error error;
    const char *directory = take_directory(&count, arguments);
    bool is_understood = settings_parse(&settings, count, arguments, &error);
    if (is_understood && settings.wants_help)
        return fputs(usage, stdout) < 0;
    if (!is_understood)
        fprintf(stderr, "%s.\n", error.statement);
    if (!is_understood || !directory) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    umask(0077);
    struct store store = {.settings = &settings, .lock = -1};
    struct archive archive = {0};
    bool ok = store_locate(&store, &error) && step(&store, directory, &archive, &error);
    if (ok)
        printf("%s %s: %zu file%s, %s.\n", done, store.directory, archive.count,
               archive.count == 1 ? "" : "s", text_bytes(archive.bytes).text);
    else
        fprintf(stderr, "%s. %s\n", error.statement, error.hint);
    archive_free(&archive);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int backup_main(int count, char **arguments)
{
    return run(count, arguments, backup_take, "Backed up");
}

int restore_main(int count, char **arguments)
{
    return run(count, arguments, backup_restore, "Restored");
}
