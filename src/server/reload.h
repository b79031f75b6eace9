/* SIGHUP reads the settings and the certificates again. It takes all of them, or none. */
#ifndef RECURD_SERVER_RELOAD_H
#define RECURD_SERVER_RELOAD_H

struct server;

void reload_on_hangup(struct server *server);
/* With --auto-reload. It watches the files that the daemon was started with. */
void reload_if_changed(struct server *server);

#endif
