#include "c/kept_links.h"

#include "base/text.h"
#include "c/over_grpc.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct kept_links {
    pthread_mutex_t lock;
    struct kept_link *first;
};

struct kept_links *kept_links_new(void)
{
    struct kept_links *links = malloc(sizeof *links);
    if (links)
        *links = (struct kept_links){.lock = PTHREAD_MUTEX_INITIALIZER};
    return links;
}

void kept_links_free(struct kept_links *links)
{
    while (links && links->first)
        kept_links_remove(links, links->first);
    free(links);
}

static struct kept_link *add(struct kept_links *links, const char *workspace_id)
{
    struct kept_link *kept =
        strlen(workspace_id) < WORKSPACE_ID_BYTES ? malloc(sizeof *kept) : NULL;
    if (!kept)
        return NULL;
    *kept = (struct kept_link){.link.socket = -1, .next = links->first};
    text_copy(kept->workspace_id, sizeof kept->workspace_id, workspace_id);
    return links->first = kept;
}

static struct kept_link *take_and_unlock(struct kept_links *links, struct kept_link *kept)
{
    bool is_free = kept && !kept->is_taken;
    if (is_free)
        kept->is_taken = true;
    pthread_mutex_unlock(&links->lock);
    return is_free ? kept : NULL;
}

struct kept_link *kept_links_take(struct kept_links *links, const char *workspace_id, bool adds)
{
    pthread_mutex_lock(&links->lock);
    struct kept_link *kept = links->first;
    while (kept && strcmp(kept->workspace_id, workspace_id) != 0)
        kept = kept->next;
    return take_and_unlock(links, kept || !adds ? kept : add(links, workspace_id));
}

struct kept_link *kept_links_take_stale(struct kept_links *links, double used_before)
{
    pthread_mutex_lock(&links->lock);
    struct kept_link *kept = links->first;
    while (kept && (kept->is_taken || kept->loss || kept->used_at >= used_before))
        kept = kept->next;
    return take_and_unlock(links, kept);
}

void kept_links_give_back(struct kept_links *links, struct kept_link *kept)
{
    pthread_mutex_lock(&links->lock);
    kept->is_taken = false;
    pthread_mutex_unlock(&links->lock);
}

void kept_links_remove(struct kept_links *links, struct kept_link *kept)
{
    pthread_mutex_lock(&links->lock);
    struct kept_link **place = &links->first;
    while (*place != kept)
        place = &(*place)->next;
    *place = kept->next;
    pthread_mutex_unlock(&links->lock);
    kept_link_close(kept);
    recurd_error_free(kept->loss);
    free(kept);
}

void kept_link_close(struct kept_link *kept)
{
    link_close(&kept->link);
    over_grpc_cancel(&kept->opening);
    recurd_error_free(kept->opening.failure);
    kept->opening.failure = NULL;
}
