/* Jansson reports a lack of memory as bad input, or drops part of the text and goes on. */
#ifndef RECURD_ENGINE_RUNTIME_JSON_MEMORY_H
#define RECURD_ENGINE_RUNTIME_JSON_MEMORY_H

#include "base/error.h"

void json_memory_watch(void);
/* Fails if this thread's Jansson has been refused an allocation since json_memory_watch. */
bool json_memory_sufficed(struct error *error);

#endif
