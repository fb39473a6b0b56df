/* Fences where streams cannot write: a thread watches events, and stores the words. */
#ifndef CS_COMPLETER_H
#define CS_COMPLETER_H

#include "runtime/context.h"

typedef struct cs_completer cs_completer;

cushare_status cs_completer_get(cushare_context *context, cs_completer **completer);
/* Sets *word once the work now queued on `stream` is done. *outstanding counts it until then, or
 * until the CUDA context fails. */
cushare_status cs_completer_submit(cs_completer *self, void *stream, uint32_t *word, uint32_t value,
                                   uint32_t *outstanding);

#endif
