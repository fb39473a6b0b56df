/* Checks the text of one argument, and converts it for its option's target. */
#ifndef TOOL_VALUE_H
#define TOOL_VALUE_H

#include "arguments/table.h"

/* The option must not be a flag or a list of names. A target for text keeps the pointer. */
cushare_status tool_store_value(const tool_option *option, const char *text);

#endif
