/* Tells systemd how the daemon is, by the protocol of sd_notify(3). Without NOTIFY_SOCKET it does
 * nothing. The variable stays set, for the server that restart.h starts in the same process. */
#ifndef RECURD_SERVER_SYSTEM_SYSTEMD_H
#define RECURD_SERVER_SYSTEM_SYSTEMD_H

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <uv.h>

struct systemd {
    struct sockaddr_un address;
    socklen_t address_bytes; /* 0 if nobody is listening */
    uv_timer_t watchdog;     /* closed with the loop */
    bool is_ready;
    bool has_warned; /* since a message last got through */
};

#define STATUS_SERVING "Serving."

/* The watchdog is fed from `loop`, so it starves if that hangs. */
void systemd_open(struct systemd *systemd, uv_loop_t *loop);

/* `status` is one line, for `systemctl status`. */
void systemd_ready(struct systemd *systemd, const char *status);
/* These do nothing unless it is ready. A reload during the start would pass for its end. */
void systemd_reloading(struct systemd *systemd);
void systemd_reloaded(struct systemd *systemd, const char *status);
void systemd_stopping(struct systemd *systemd);

#endif
