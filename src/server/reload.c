#include "server/reload.h"

#include "server/auth/tokens.h"
#include "server/server.h"
#include "server/transport/tls.h"

#include <openssl/ssl.h>
#include <signal.h>

static bool reload_tls(struct server *server, const struct settings *fresh, struct error *error)
{
    if (!fresh->tls.certificate != !server->settings.tls.certificate)
        log_event(LOG_WARNING, "TLS is switched on or off only by a restart.", "setting",
                  "tls-cert", NULL);
    if (!fresh->tls.certificate || !server->listeners.tls)
        return true;
    SSL_CTX *context = tls_load(&fresh->tls, error);
    if (!context || !tls_check_dates(context, error)) {
        SSL_CTX_free(context);
        return false;
    }
    SSL_CTX_free(server->listeners.tls);
    server->listeners.tls = context;
    tls_log_dates(context);
    return true;
}

static void reload(struct server *server)
{
    static struct settings fresh;
    struct settings *settings = &server->settings;
    struct error error;
    systemd_reloading(&server->systemd);
    if (settings_parse(&fresh, settings->argument_count, settings->arguments, &error) &&
        reload_tls(server, &fresh, &error)) {
        settings_adopt(settings, &fresh);
        tokens_end_unlisted_calls(server);
        log_line(LOG_INFO, "The settings have been reloaded.");
        systemd_reloaded(&server->systemd, STATUS_SERVING);
    } else {
        error_prefix(&error, "Nothing was reloaded");
        log_error(LOG_ERROR, &error);
        systemd_reloaded(&server->systemd, error.statement);
    }
}

static void hung_up(uv_signal_t *handle, int number)
{
    (void)number;
    reload(handle->data);
}

void reload_if_changed(struct server *server)
{
    struct settings *settings = &server->settings;
    if (!settings->reloads_itself)
        return;
    uint32_t stamp = settings_stamp_files(settings);
    if (stamp != settings->files_stamp)
        reload(server);
    settings->files_stamp = stamp;
}

void reload_on_hangup(struct server *server)
{
    uv_signal_init(&server->loop, &server->hangup);
    server->hangup.data = server;
    uv_signal_start(&server->hangup, hung_up, SIGHUP);
}
