#include "server/reload.h"

#include "server/transport/dispatch.h"
#include "server/transport/tls.h"

#include <openssl/ssl.h>
#include <signal.h>

static bool reload_tls(struct reloader *reloader, const struct settings *fresh, struct error *error)
{
    if (!fresh->tls.certificate != !reloader->settings->tls.certificate)
        log_event(LOG_WARNING, "TLS is switched on or off only by a restart.", "setting",
                  "tls-cert", NULL);
    if (!fresh->tls.certificate || !reloader->listeners->tls)
        return true;
    SSL_CTX *context = tls_load(&fresh->tls, error);
    if (!context || !tls_check_dates(context, error)) {
        SSL_CTX_free(context);
        return false;
    }
    SSL_CTX_free(reloader->listeners->tls);
    reloader->listeners->tls = context;
    tls_log_dates(context);
    return true;
}

static void reload(struct reloader *reloader)
{
    static struct settings fresh;
    struct settings *settings = reloader->settings;
    struct error error;
    systemd_reloading(reloader->systemd);
    if (settings_parse(&fresh, settings->argument_count, settings->arguments, &error) &&
        reload_tls(reloader, &fresh, &error)) {
        settings_adopt(settings, &fresh);
        dispatch_recheck_tokens(reloader->calls);
        log_line(LOG_INFO, "The settings have been reloaded.");
        systemd_reloaded(reloader->systemd, STATUS_SERVING);
    } else {
        error_prefix(&error, "Nothing was reloaded");
        log_error(LOG_ERROR, &error);
        systemd_reloaded(reloader->systemd, error.statement);
    }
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
