/* SIGHUP reads the settings and the certificates again. It takes all of them, or none. */
#ifndef RECURD_SERVER_RELOAD_H
#define RECURD_SERVER_RELOAD_H

#include "server/system/systemd.h"
#include "server/transport/call.h"

struct reloader {
    struct settings *settings;
    struct listeners *listeners;
    struct calls *calls;
    struct systemd *systemd;
    uv_signal_t hangup;
};

void reload_on_hangup(struct reloader *reloader, uv_loop_t *loop);
/* With --auto-reload. It watches the files that the daemon was started with. */
void reload_if_changed(struct reloader *reloader);

#endif
