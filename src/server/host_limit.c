#include "server/host_limit.h"

#include "base/text.h"

#include <uv.h>

uint64_t host_limit(uint64_t asked, struct diagnosis *diagnosis)
{
    uint64_t limit = asked ? asked : uv_get_total_memory() / 2,
             allowed = uv_get_constrained_memory();
    const char *source = asked ? "--host-memory" : "half of the machine's memory";
    if (allowed > 0 && allowed < limit) {
        limit = allowed;
        source = "the cgroup's limit";
    }
    diagnosis_note(diagnosis, "host memory", "The budget is %s, which is %s",
                   text_bytes(limit).text, source);
    return limit;
}
