/* What steps take, and the number of micro-batches that brings that within a workspace's ceiling.
 */
#ifndef RECURD_ENGINE_RUNTIME_MICROBATCH_SEARCH_H
#define RECURD_ENGINE_RUNTIME_MICROBATCH_SEARCH_H

#include "engine/compiler/compile.h"
#include "engine/runtime/workspace_state.h"

/* What the workspace takes while it runs steps of the program, and nothing
 * else. */
struct account workspace_footprint(const struct workspace *workspace, const struct program *program,
                                   struct step_request request);
bool workspace_fits(const struct workspace *workspace, const struct program *program,
                    struct step_request request);
/* A program that the caller owns and nothing has admitted. It has the fewest `splits`, 0 or a power
 * of two, that are within the ceiling; if none are, it has 0. */
struct program *workspace_compile(struct workspace *workspace, struct step_request request,
                                  struct error *error);
/* Appends why micro-batching did not bring such a program within the ceiling, if there is more to
 * say.
 */
void workspace_explain_microbatching(struct workspace *workspace, struct step_request request,
                                     char *text, size_t capacity);
/* The `splits` that these shapes have been compiled with. */
uint32_t workspace_microbatches_used(const struct workspace *workspace,
                                     struct step_request request);
void workspace_note_microbatches(struct workspace *workspace, struct step_request request,
                                 uint32_t microbatches);

#endif
