#include "worker/main.h"
#include "base/flags.h"
#include "cli/backup/backup.h"
#include "cli/certificate/certificate.h"
#include "cli/commands/commands.h"
#include "cli/doctor/doctor.h"
#include "engine/backend/cuda/backend.h"
#include "server/main.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

static int run_worker(int count, char **arguments)
{
    (void)count, (void)arguments;
    return worker_main();
}

static const struct {
    const char *name;
    int (*run)(int count, char **arguments); /* given what follows the name */
    const char *summary;                     /* NULL keeps it out of the help */
} commands[] = {
    {"serve", server_main, "run the daemon"},
    {"doctor", doctor_main, "check the GPU, its libraries and the memory limit"},
    {"certificate", certificate_main, "make the files for TLS"},
    {"backup", backup_main, "copy the daemon's state, even while it runs"},
    {"restore", restore_main, "bring a backup back"},
    {"worker", run_worker, NULL},
    {CUDA_PROBE_COMMAND, cuda_probe_main, NULL},

    {"status", status_main, "show the devices and where the memory is"},
    {"top", top_main, "watch the devices, users and jobs"},
    {"health", health_main, "exit with 0 if the daemon is serving"},
    {"jobs", jobs_main, "list the jobs, or show one with its history"},
    {"pause", pause_main, "save a job and free its memory"},
    {"hold", hold_main, "pause a job so that only an admin can resume it"},
    {"resume", resume_main, "queue a paused or failed job again"},
    {"cancel", cancel_main, "end a job, and keep its history and model"},
    {"delete", delete_main, "end a job and delete it"},
    {"token", token_main, "create, list or revoke tokens for remote users"},
    {"usage", usage_main, "show device-hours and holdings, by user"},
    {"models", models_main, "list, share or delete published models"},
    {"datasets", datasets_main, "list or delete data sets"},
    {"workspaces", workspaces_main, "list or delete the models that programs have left"},
    {"purge", purge_main, "delete all that a user has stored"},
    {"drain", drain_main, "take a device out of service, or put it back"},
};

static bool print_usage(FILE *stream)
{
    fputs("Usage: recurd COMMAND [ARGUMENTS]\n\n", stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i].summary)
            fprintf(stream, "  %-12s %s\n", commands[i].name, commands[i].summary);
    return fputs("\nSee also recurd help COMMAND, and recurd version.\n", stream) >= 0;
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const char *command = argc > 1 ? argv[1] : "";
    bool explains = argc > 2 && strcmp(command, "help") == 0;
    if (explains) {
        command = argv[1] = argv[2];
        argv[2] = "--help";
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(command, commands[i].name) == 0 && (!explains || commands[i].summary))
            return commands[i].run(explains ? 1 : argc - 2, argv + 2);
    if (strcmp(command, "--version") == 0 || strcmp(command, "version") == 0)
        return puts("recurd " RECURD_VERSION) < 0;
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0 ||
        strcmp(command, "help") == 0)
        return !print_usage(stdout);
    if (argc > 1) {
        text_make_printable(argv[1]);
        fprintf(stderr, "recurd has no command \"%s\".\n", argv[1]);
    }
    print_usage(stderr);
    return EXIT_USAGE;
}
