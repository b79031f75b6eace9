#include "server/reload.h"

#include "server/config/settings_parser.h"
#include "server/transport/dispatch.h"
#include "server/transport/tls.h"

#include <openssl/ssl.h>
#include <signal.h>

static void reload(struct reloader *reloader);

/* The arguments never change, so the loop need not be kept from the settings meanwhile. */
static void read_files(uv_work_t *work)
{
    struct reloader *reloader = work->data;
    const struct settings *settings = reloader->settings;
    struct settings *fresh = &reloader->fresh;
    struct error *error = &reloader->failure;
    reloader->fresh_tls = NULL;
    reloader->was_read =
        settings_parse(fresh, settings->argument_count, settings->arguments, error);
    if (!reloader->was_read || !fresh->tls.certificate || !reloader->has_tls)
        return;
    reloader->fresh_tls = tls_load(&fresh->tls, error);
    reloader->was_read = reloader->fresh_tls && tls_check_dates(reloader->fresh_tls, error);
}

static void adopt(struct reloader *reloader)
{
    struct listeners *listeners = reloader->listeners;
    if (!reloader->fresh.tls.certificate != !reloader->settings->tls.certificate)
        log_event(LOG_WARNING, "TLS is switched on or off only by a restart.", "setting",
                  "tls-cert", NULL);
    if (reloader->fresh_tls && listeners->tls) {
        SSL_CTX_free(listeners->tls);
        listeners->tls = reloader->fresh_tls;
        reloader->fresh_tls = NULL;
        tls_log_dates(listeners->tls);
    }
    settings_adopt(reloader->settings, &reloader->fresh);
    dispatch_check_callers(reloader->calls);
    log_line(LOG_INFO, "The settings have been reloaded.");
}

static void files_read(uv_work_t *work, int status)
{
    (void)status;
    struct reloader *reloader = work->data;
    reloader->is_busy = false;
    if (reloader->was_read) {
        adopt(reloader);
    } else {
        error_prefix(&reloader->failure, "Nothing was reloaded");
        log_error(LOG_ERROR, &reloader->failure);
    }
    SSL_CTX_free(reloader->fresh_tls);
    systemd_reloaded(reloader->systemd,
                     reloader->was_read ? STATUS_SERVING : reloader->failure.statement);
    if (reloader->is_wanted_again)
        reload(reloader);
}

static void reload(struct reloader *reloader)
{
    reloader->is_wanted_again = reloader->is_busy;
    if (reloader->is_busy)
        return;
    systemd_reloading(reloader->systemd);
    reloader->is_busy = true;
    reloader->has_tls = reloader->listeners->tls != NULL;
    reloader->work.data = reloader;
    uv_queue_work(reloader->hangup.loop, &reloader->work, read_files, files_read);
}

static void hung_up(uv_signal_t *handle, int number)
{
    (void)number;
    reload(handle->data);
}

void reload_if_changed(struct reloader *reloader)
{
    struct settings *settings = reloader->settings;
    if (!settings->reloads_itself)
        return;
    uint32_t stamp = settings_stamp_files(settings);
    if (stamp != settings->files_stamp)
        reload(reloader);
    settings->files_stamp = stamp;
}

void reload_on_hangup(struct reloader *reloader, uv_loop_t *loop)
{
    uv_signal_init(loop, &reloader->hangup);
    reloader->hangup.data = reloader;
    uv_signal_start(&reloader->hangup, hung_up, SIGHUP);
}
