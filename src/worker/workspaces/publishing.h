/* Writes the file of a published model: a snapshot of one graph and the variables that it reads,
 * whose note is the model's signature. */
#ifndef RECURD_WORKER_WORKSPACES_PUBLISHING_H
#define RECURD_WORKER_WORKSPACES_PUBLISHING_H

#include "wire/messages.h"
#include "worker/workspaces/loaded_workspace.h"

/* Unless this fails, the packet is answered with the packed signature once the file is on the disk.
 */
bool publish_workspace(struct loaded_workspace *loaded, const struct packet *packet,
                       const Recurd__V1__PublishModelRequest *request, struct error *error);

/* The graph that a step names. An instance has only one, whatever it is called. */
uint32_t graph_of_step(const struct loaded_workspace *loaded, uint32_t graph_id);

#endif
