/* An empty file that exists while the on-demand keeper runs. That keeper exits once it holds
 * nothing, so only a mark that it left behind tells a kill from tickets that were all used. */
#ifndef CS_KEEPER_MARK_H
#define CS_KEEPER_MARK_H

#include "runtime/context.h"

/* Neither can fail: without the mark, only a message is less exact. */
void cs_keeper_mark_set(const cushare_context *context, bool is_running);
bool cs_keeper_mark_exists(const cushare_context *context);

#endif
