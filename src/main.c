#include "worker/main.h"
#include "cli/doctor.h"
#include "cli/status.h"
#include "server/server.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

static const char usage[] =
    "Usage: recurd serve [FLAGS]   run the daemon; see recurd serve --help\n"
    "       recurd doctor [--json] check the GPU, its libraries and the memory limit\n"
    "       recurd status [--json] show where a running daemon's memory is\n"
    "       recurd --version\n";

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "serve") == 0)
        return server_main(argc - 2, argv + 2);
    if (strcmp(command, "doctor") == 0)
        return doctor_main(argc - 2, argv + 2);
    if (strcmp(command, "status") == 0)
        return status_main(argc - 2, argv + 2);
    if (strcmp(command, "worker") == 0)
        return worker_main();
    if (strcmp(command, "--version") == 0)
        return puts("recurd " RECURD_VERSION) < 0;
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0)
        return fputs(usage, stdout) < 0;
    if (argc > 1) {
        text_make_printable(argv[1]);
        fprintf(stderr, "recurd has no command \"%s\".\n", argv[1]);
    }
    fputs(usage, stderr);
    return EXIT_USAGE;
}
