/* A connection's links, by workspace. A link serves one call at a time, and is kept for the next
 * until the worker ends it. A call that finds it taken uses gRPC. */
#ifndef RECURD_C_KEPT_LINKS_H
#define RECURD_C_KEPT_LINKS_H

#include "c/exchange_state.h"
#include "c/link.h"

#define WORKSPACE_ID_BYTES 33

/* What is known of one workspace. Only the call that has taken it may look at it. */
struct kept_link {
    char workspace_id[WORKSPACE_ID_BYTES];
    struct link link;        /* open if it has a region */
    struct exchange opening; /* the OpenLink call, which says why the link ended */
    /* A worker's death is reported once, and that may be to a link which had no call. */
    struct recurd_error *loss;
    double used_at, opens_from; /* monotonic seconds */
    bool is_taken;
    struct kept_link *next;
};

/* NULL without memory. */
struct kept_links *kept_links_new(void);
/* None may be taken. */
void kept_links_free(struct kept_links *links);

/* NULL if another call has it, or if there is none and `adds` is false. */
struct kept_link *kept_links_take(struct kept_links *links, const char *workspace_id, bool adds);
/* One that is not taken and was last used before that moment, or NULL. */
struct kept_link *kept_links_take_stale(struct kept_links *links, double used_before);
void kept_links_give_back(struct kept_links *links, struct kept_link *kept);
/* In place of giving it back. */
void kept_links_remove(struct kept_links *links, struct kept_link *kept);

/* Closes the link, and cancels its OpenLink call if that has not ended. */
void kept_link_close(struct kept_link *kept);

#endif
