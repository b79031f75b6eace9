/* SIGHUP reads the settings and the certificates again. It takes all of them, or none. The files
 * are read on the thread pool, since checking who can write to them asks the name service. */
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
    bool is_wanted_again;

    /* While `is_busy`, a thread of the pool owns the rest. */
    bool is_busy;
    uv_work_t work;
    struct settings fresh;
    bool has_tls, was_read;
    SSL_CTX *fresh_tls;
    struct error failure;
};

void reload_on_hangup(struct reloader *reloader, uv_loop_t *loop);
/* With --auto-reload. It watches the files that the daemon was started with. */
void reload_if_changed(struct reloader *reloader);

#endif
