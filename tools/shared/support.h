/* The tools reach the library through its public header alone. This is the one place where they
 * borrow from its sources: helpers for text, numbers, paths, threads and processes, none of which
 * touches a context or a handle. tests/tools/check_layers.cmake holds them to that. */
#ifndef TOOL_SUPPORT_H
#define TOOL_SUPPORT_H

#include "base/name.h"
#include "base/numbers.h"
#include "base/report.h"
#include "base/text.h"
#include "base/tool_path.h"
#include "platform.h"
#include "shared/failure.h"

#endif
