/* What the server and a worker say to each other. They are the same binary, so plain structures
 * serve. A worker is started as `recurd worker` with these descriptors open. */
#ifndef RECURD_WIRE_CHANNEL_H
#define RECURD_WIRE_CHANNEL_H

#include "base/log.h"
#include "engine/backend/selection/selection.h"
#include "memory/slots.h"
#include "wire/names.h"

#include <inttypes.h>
#include <limits.h>

#define CONTROL_DESCRIPTOR 3 /* packets in both directions */
#define LEDGER_DESCRIPTOR 4  /* the worker's reservations, each answered before it goes on */
#define SLOTS_DESCRIPTOR 5
#define LOCK_DESCRIPTOR 6 /* of the state directory; only held */

/* What a worker may hold for a stream beside its slots. The server enters it on the ledger. */
#define STREAM_BUFFER_BYTES (2560 * KIB)

enum packet_kind {
    /* To the worker, which takes them in order. A workspace that is not in its memory is read from
     * its snapshot. Each of the first group is answered by one PACKET_REPLY or PACKET_FAILURE; the
     * payload is the client's request. */
    PACKET_CREATE_WORKSPACE,
    PACKET_DELETE_WORKSPACE,
    PACKET_PARK_WORKSPACE,
    PACKET_CREATE_VARIABLES,
    PACKET_CREATE_GRAPH,
    PACKET_DELETE_GRAPH,
    PACKET_PREDICT,
    PACKET_DIAGNOSE,
    PACKET_ESTIMATE,
    PACKET_CANCEL_WORK,    /* payload: the error that its client is to get */
    PACKET_COPY_WORKSPACE, /* payload: the id of the job whose first checkpoint it becomes */
    PACKET_PUBLISH,        /* `step` is the new version's key; the reply is its signature */
    /* All those above are answered by worker/calls.c. */
    PACKET_RUN_JOB, /* answered when the job leaves; payload: its plan; `step` is its checkpoint */
    PACKET_OPEN_STREAM, /* answered when the stream ends; `region` and `request_slots` */
    PACKET_OPEN_LINK,   /* answered when the link ends; `request_slots` */

    PACKET_START,          /* first of all; payload: worker_start */
    PACKET_STOP,           /* park every workspace, and exit */
    PACKET_PING,           /* both ways: the worker answers between steps */
    PACKET_SLOT_FILLED,    /* both ways: the next slot holds a message of `slot_bytes` */
    PACKET_SLOT_FREED,     /* the oldest reply has been sent */
    PACKET_END_STREAM,     /* the client has sent its last message */
    PACKET_CANCEL_STREAM,  /* nobody is listening any more */
    PACKET_PREEMPT_STREAM, /* another user needs its room; its client is to go on with a new one */
    PACKET_YIELD_LINK,     /* others are waiting, so it is to end after its call */
    PACKET_WEIGHT,         /* only brings a new `weight` */
    PACKET_SAVE_JOB,
    PACKET_STOP_JOB, /* after saving it */

    /* To the server. A worker that cannot start or go on sends PACKET_FAILURE for call 0. */
    PACKET_READY,   /* payload: device_report */
    PACKET_REPLY,   /* payload: the response, if the call has one */
    PACKET_FAILURE, /* payload: error */
    PACKET_USAGE,   /* the owner of `workspace` has had the device for `step` microseconds more */
    PACKET_TRAINING_STATS, /* of `workspace`; payload: training_stats */
    PACKET_LOAD,           /* payload: gpu_load */
    PACKET_SAVED,          /* the snapshot of `workspace` holds all of it */
    PACKET_COUNTS,         /* payload: device_counts, since the last */
    /* If the worker ends before it is ready, another is to be started. Payload: earlier_attempts,
     * or none to withdraw that. */
    PACKET_PLAN_RESTART,

    /* On the ledger's descriptor; payload: charge. An empty workspace id means the worker's own,
     * and for a probe an owner's digits alone mean a workspace that holds nothing. */
    PACKET_RESERVE, /* each is answered by an error, whose code is ERROR_NONE if it is granted */
    PACKET_RELEASE,
    PACKET_DURABLE,     /* the workspace has a snapshot at `step` */
    PACKET_PROBE,       /* would it fit if no other workspace were in memory? */
    PACKET_CAP,         /* the device's memory may now be taken up to `step` bytes */
    PACKET_JOB_EVENT,   /* payload: job_event */
    PACKET_JOB_POINTS,  /* payload: step_point, several times */
    PACKET_TAKE_SOCKET, /* of the link that is `call`; it comes with the answer */
};

struct packet {
    enum packet_kind kind;
    uint32_t payload_bytes; /* at most MAX_MESSAGE_BYTES; they follow */
    uint64_t call;
    uint64_t requests_taken; /* from the worker's PACKET_SLOT_FILLED: their slots are free */
    uint64_t step;
    uint32_t slot_bytes, region, request_slots;
    uint32_t weight; /* if not 0, that of the owner of `workspace` in sharing the device */
    bool waits;      /* from the worker's PACKET_SLOT_FILLED: the stream is waiting for memory */

    struct workspace_id workspace;
};

struct worker_settings {
    struct device_request device;
    struct log_style log;
    uint64_t snapshot_milliseconds, hang_milliseconds;
    bool is_private; /* it keeps nothing when it stops */
    bool has_disk;   /* the state directory is not in memory */
    char snapshot_directory[PATH_MAX - 64];
    char checkpoint_directory[PATH_MAX - 64];
    char model_directory[PATH_MAX - 64];
    char dataset_directory[PATH_MAX - 112];
};

struct worker_start {
    struct worker_settings settings;
    struct earlier_attempts earlier; /* left out if there were none */
};

#define MAX_WARNINGS 4

struct device_report {
    char name[sizeof((struct backend *)0)->name];
    char description[sizeof((struct backend *)0)->description];
    enum device_kind kind;
    int ordinal;        /* ANY_GPU for the CPU */
    uint64_t cap_bytes; /* 0 if only the host's budget limits it */
    struct other_gpus later;
    uint32_t warning_count;
    char warnings[MAX_WARNINGS][1024];
};

struct snapshot_path {
    char text[PATH_MAX];
};

static inline struct snapshot_path snapshot_path(const struct worker_settings *settings,
                                                 struct workspace_id id)
{
    struct snapshot_path path = {""};
    text_append(path.text, sizeof path.text, "%s/%s" SNAPSHOT_SUFFIX, settings->snapshot_directory,
                id.text);
    return path;
}

static inline struct snapshot_path model_path(const struct worker_settings *settings, uint64_t key)
{
    struct snapshot_path path = {""};
    text_append(path.text, sizeof path.text, "%s/%016" PRIx64 SNAPSHOT_SUFFIX,
                settings->model_directory, key);
    return path;
}

#endif
