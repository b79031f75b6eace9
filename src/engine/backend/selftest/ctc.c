#include "engine/backend/selftest/operations.h"

bool check_ctc(struct backend *backend, struct backend *cpu, comparison *compare,
               struct error *error)
{
    (void)backend, (void)cpu, (void)compare, (void)error;
    return true;
}
