#include "worker/streams/cancellation.h"

#include <stdlib.h>
#include <string.h>

#define IN_USE_MICROSECONDS 60000000
/* Work that is running takes its order at once, so a user's oldest can give way. */
#define MAX_FOR_A_USER 8

struct cancellation {
    struct workspace_id id;
    uint64_t lapses_at; /* monotonic microseconds */
    struct error reason;
    struct cancellation *next; /* an older one */
};

static void remove_at(struct cancellation **link)
{
    struct cancellation *gone = *link;
    *link = gone->next;
    free(gone);
}

static void make_room_for(struct worker *worker, struct workspace_id id)
{
    int others = 0;
    for (struct cancellation **link = &worker->cancellations; *link;) {
        const char *theirs = (*link)->id.text;
        if (strcmp(theirs, id.text) == 0 ||
            (owner_of(theirs) == owner_of(id.text) && ++others >= MAX_FOR_A_USER))
            remove_at(link);
        else
            link = &(*link)->next;
    }
}

bool cancellation_set(struct worker *worker, struct workspace_id id, const struct error *reason,
                      struct error *error)
{
    const struct loaded_workspace *loaded = loaded_workspace_find(worker, id);
    uint64_t now = monotonic_microseconds();
    if (!loaded || (!loaded->runner && now >= loaded->used_at + IN_USE_MICROSECONDS))
        return FAIL(error, ERROR_PRECONDITION, "\"recurd top\" shows what is running.",
                    "Nothing has run on that workspace in the last minute");
    struct cancellation *order = malloc(sizeof *order);
    if (!order)
        return FAIL_OUT_OF_MEMORY(error);
    make_room_for(worker, id);
    *order = (struct cancellation){id, now + IN_USE_MICROSECONDS, *reason, worker->cancellations};
    worker->cancellations = order;
    return true;
}

bool cancellation_take(const struct loaded_workspace *loaded, uint64_t began_at,
                       struct error *reason)
{
    struct cancellation **link = &loaded->budget.worker->cancellations;
    while (*link && strcmp((*link)->id.text, loaded->budget.id.text) != 0)
        link = &(*link)->next;
    if (!*link)
        return false;
    bool is_meant = began_at < (*link)->lapses_at;
    if (is_meant)
        *reason = (*link)->reason;
    remove_at(link);
    return is_meant;
}

void cancellations_free(struct worker *worker)
{
    while (worker->cancellations)
        remove_at(&worker->cancellations);
}
