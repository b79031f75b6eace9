#include "server/rpc/worker_calls.h"

#include "server/transport/call_admission.h"

bool worker_call_start(struct call *call, struct lease *lease, struct packet packet,
                       const void *payload, struct error *error)
{
    struct worker_request *request = call->state;
    request->owner = call;
    if (!supervisor_ask(request, lease, packet, payload, error))
        return false;
    call->is_with_worker = true;
    call_retain(call);
    return true;
}

void worker_call_end(struct call *call)
{
    call->is_with_worker = call->waits_for_memory = false;
    call_release(call);
}

void worker_call_cancelled(struct call *call)
{
    ((struct worker_request *)call->state)->is_unheard = true;
}

uint32_t stream_request_slots(struct call *call)
{
    return MIN_REQUEST_SLOTS +
           admission_take_extra(call, MAX_MESSAGE_BYTES, MAX_REQUEST_SLOTS - MIN_REQUEST_SLOTS);
}
