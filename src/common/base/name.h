/* The name of a channel, buffer or keeper. */
#ifndef CS_NAME_H
#define CS_NAME_H

#include <cushare/cushare.h>

cushare_status cs_name_check(const char *name);

#endif
