#include "server/system/systemd.h"

#include "base/log.h"
#include "base/text.h"
#include "base/util.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FEEDS_IN_A_PERIOD 3
#define MAX_STATUS_BYTES 512
/* At boot, systemd's queue may be full for a moment. */
#define SEND_SECONDS 2

static void send_message(struct systemd *systemd, const char *text, int flags)
{
    if (systemd->address_bytes == 0)
        return;
    int link = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct timeval limit = {.tv_sec = SEND_SECONDS};
    ssize_t sent = -1;
    if (link >= 0 && setsockopt(link, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0)
        sent = TEMP_FAILURE_RETRY(sendto(link, text, strlen(text), MSG_NOSIGNAL | flags,
                                         (struct sockaddr *)&systemd->address,
                                         systemd->address_bytes));
    if (sent < 0 && !systemd->has_warned)
        log_event(LOG_WARNING, "systemd cannot be told how the daemon is.", "cause",
                  strerror(errno), NULL);
    systemd->has_warned = sent < 0;
    if (link >= 0)
        close(link);
}

static void feed_watchdog(uv_timer_t *timer)
{
    send_message(timer->data, "WATCHDOG=1", MSG_DONTWAIT);
}

/* 0 unless the variable is a whole number. */
static uint64_t number_in(const char *variable)
{
    const char *text = getenv(variable);
    uint64_t number;
    return text && text_parse_count(text, &number) ? number : 0;
}

void systemd_open(struct systemd *systemd, uv_loop_t *loop)
{
    const char *name = getenv("NOTIFY_SOCKET");
    if (!name || !*name)
        return;
    struct sockaddr_un *address = &systemd->address;
    if (!strchr("/@", name[0]) || !text_copy(address->sun_path, sizeof address->sun_path, name)) {
        log_event(LOG_WARNING, "NOTIFY_SOCKET does not name a unix socket, and is ignored.",
                  "value", name, NULL);
        return;
    }
    address->sun_family = AF_UNIX;
    if (name[0] == '@')
        address->sun_path[0] = '\0';
    systemd->address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(name));

    uint64_t microseconds = number_in("WATCHDOG_USEC");
    if (microseconds == 0 ||
        (getenv("WATCHDOG_PID") && number_in("WATCHDOG_PID") != (uint64_t)getpid()))
        return;
    uv_timer_init(loop, &systemd->watchdog);
    systemd->watchdog.data = systemd;
    uv_timer_start(&systemd->watchdog, feed_watchdog, 0,
                   GREATER(microseconds / 1000 / FEEDS_IN_A_PERIOD, 1));
}

void systemd_ready(struct systemd *systemd, const char *status)
{
    static const char head[] = "READY=1\nSTATUS=";
    char text[sizeof head + MAX_STATUS_BYTES] = "";
    text_append(text, sizeof text, "%s%s", head, status);
    /* A line break in a quoted setting would otherwise begin a message of its own. */
    text_make_printable(text + strlen(head));
    systemd->is_ready = true;
    send_message(systemd, text, 0);
}

void systemd_reloading(struct systemd *systemd)
{
    char text[64] = "";
    text_append(text, sizeof text, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, uv_hrtime() / 1000);
    if (systemd->is_ready)
        send_message(systemd, text, 0);
}

void systemd_reloaded(struct systemd *systemd, const char *status)
{
    if (systemd->is_ready)
        systemd_ready(systemd, status);
}

void systemd_stopping(struct systemd *systemd)
{
    if (systemd->is_ready)
        send_message(systemd, "STOPPING=1\nSTATUS=Saving jobs and parking workspaces.", 0);
    systemd->is_ready = false;
}
