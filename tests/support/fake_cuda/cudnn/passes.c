/* The rules that span the three passes. The real library checks none of them and computes
 * nonsense; here a breach is reported when the pass runs, and its results are poisoned. */
#include <string.h>

#include "cudnn/model.h"

/* Values that no other contents of the reserve space are likely to have. */
#define AFTER_FORWARD UINT64_C(0x7ff8a11ce0000001)
#define AFTER_BACKWARD_DATA UINT64_C(0x7ff8a11ce0000002)
#define AFTER_BACKWARD_WEIGHTS UINT64_C(0x7ff8a11ce0000003)

static size_t sequence_bytes(const struct rnn_job *job, size_t width)
{
    return job->steps * job->batch * width * sizeof(float);
}

static size_t state_bytes(const struct rnn_job *job)
{
    return job->network.layers * job->batch * job->network.units * sizeof(float);
}

static uint64_t fingerprint_records(const struct rnn_job *job)
{
    return sim_fingerprint(job->records, job->reserve_bytes - sizeof(struct reserve_header));
}

static struct reserve_header observe(const struct rnn_job *job)
{
    const struct network *network = &job->network;
    const uint64_t shape[] = {
        network->cell,    network->tf32,
        network->inputs,  network->units,
        network->layers,  job->steps,
        job->batch_major, sim_fingerprint(job->lengths, job->batch * sizeof *job->lengths),
    };
    return (struct reserve_header){
        .shape = sim_fingerprint(shape, sizeof shape),
        .x = sim_fingerprint(job->x, sequence_bytes(job, network->inputs)),
        .y = sim_fingerprint(job->y, sequence_bytes(job, network->units)),
        .hx = sim_fingerprint(job->hx, state_bytes(job)),
        .cx = sim_fingerprint(job->cx, state_bytes(job)),
        .weights = sim_fingerprint(job->weights, job->map.bytes),
        .records = fingerprint_records(job),
    };
}

static void check_device_lengths(const struct rnn_job *job)
{
    const void *on_device = job->device_lengths;
    if (on_device && memcmp(on_device, job->lengths, job->batch * sizeof *job->lengths) != 0)
        sim_violation("devSeqLengths differs from the descriptors' lengths");
}

static const char *first_change(const struct rnn_job *job, const struct reserve_header *then)
{
    struct reserve_header now = observe(job);
    bool is_weights_pass = job->dweights != NULL;
    if (now.shape != then->shape)
        return "the network, shape or lengths";
    if (now.records != then->records)
        return "the reserve space";
    if (now.y != then->y)
        return "y";
    if (now.hx != then->hx)
        return "hx";
    if (is_weights_pass)
        return now.x != then->x ? "x" : NULL;
    if (now.cx != then->cx)
        return "cx";
    return now.weights != then->weights ? "the weights" : NULL;
}

static bool follows(const struct rnn_job *job, uint64_t stage)
{
    struct reserve_header header;
    memcpy(&header, job->reserve, sizeof header);
    SIM_REQUIRE(header.stage >= AFTER_FORWARD && header.stage <= AFTER_BACKWARD_WEIGHTS, false,
                "the reserve space does not come from a training forward pass");
    SIM_REQUIRE(header.stage >= stage, false, "cudnnRNNBackwardData_v8 must come first");
    SIM_REQUIRE(header.stage == stage, false, "a second backward pass for one forward pass");
    const char *changed = first_change(job, &header);
    SIM_REQUIRE(!changed, false, "%s changed since the forward pass", changed);
    return true;
}

static void advance(const struct rnn_job *job, uint64_t stage)
{
    struct reserve_header header;
    memcpy(&header, job->reserve, sizeof header);
    header.stage = stage;
    header.records = fingerprint_records(job);
    memcpy(job->reserve, &header, sizeof header);
}

void dnn_run_forward(void *queued)
{
    const struct rnn_job *job = queued;
    check_device_lengths(job);
    sim_poison(job->reserve, job->reserve_bytes);
    dnn_forward(job);
    if (job->reserve) {
        struct reserve_header header = observe(job);
        header.stage = AFTER_FORWARD;
        memcpy(job->reserve, &header, sizeof header);
    }
    sim_poison(job->workspace, job->workspace_bytes);
}

void dnn_run_backward_data(void *queued)
{
    const struct rnn_job *job = queued;
    check_device_lengths(job);
    if (follows(job, AFTER_FORWARD)) {
        dnn_backward_data(job);
        advance(job, AFTER_BACKWARD_DATA);
    } else {
        sim_poison(job->dx, sequence_bytes(job, job->network.inputs));
        sim_poison(job->dhx, state_bytes(job));
        sim_poison(job->dcx, state_bytes(job));
    }
    sim_poison(job->workspace, job->workspace_bytes);
}

void dnn_run_backward_weights(void *queued)
{
    const struct rnn_job *job = queued;
    check_device_lengths(job);
    if (follows(job, AFTER_BACKWARD_DATA)) {
        dnn_backward_weights(job);
        advance(job, AFTER_BACKWARD_WEIGHTS);
    } else {
        sim_poison(job->dweights, job->map.bytes);
    }
    sim_poison(job->workspace, job->workspace_bytes);
}
