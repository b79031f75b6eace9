#include "server/transport/events.h"

static void wait_for_completions(void *argument)
{
    struct events *events = argument;
    for (;;) {
        grpc_event completion =
            grpc_completion_queue_next(events->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        if (completion.type == GRPC_QUEUE_SHUTDOWN)
            return;
        if (completion.type != GRPC_OP_COMPLETE)
            continue;
        struct event *event = completion.tag;
        uv_mutex_lock(&events->lock);
        event->ok = completion.success;
        event->next = NULL;
        *events->end = event;
        events->end = &event->next;
        uv_mutex_unlock(&events->lock);
        uv_async_send(&events->wake);
    }
}

/* Wake-ups merge, so each takes the whole list. */
static void handle_events(uv_async_t *wake)
{
    struct events *events = wake->data;
    uv_mutex_lock(&events->lock);
    struct event *event = events->first;
    events->first = NULL;
    events->end = &events->first;
    uv_mutex_unlock(&events->lock);
    for (struct event *next; event; event = next) {
        next = event->next;
        event->handle(event->owner, event->ok);
    }
}

bool events_start(struct events *events, uv_loop_t *loop, struct error *error)
{
    *events = (struct events){.queue = grpc_completion_queue_create_for_next(NULL),
                              .wake.data = events,
                              .end = &events->first};
    int status = uv_mutex_init(&events->lock);
    status = status ? status : uv_async_init(loop, &events->wake, handle_events);
    status = status ? status : uv_thread_create(&events->thread, wait_for_completions, events);
    return status == 0 || FAIL(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                               "Cannot start a thread: %s", uv_strerror(status));
}

void events_stop(struct events *events)
{
    grpc_completion_queue_shutdown(events->queue);
    uv_thread_join(&events->thread);
    grpc_completion_queue_destroy(events->queue);
    uv_mutex_destroy(&events->lock);
}
