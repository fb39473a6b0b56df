/* Where names, registries and keepers listen. */
#ifndef CS_ADDRESS_H
#define CS_ADDRESS_H

#include "platform.h"

void cs_address_of_name(const char *name, char address[CS_ADDRESS_BYTES]);
void cs_address_of_registry(uint64_t registry, char address[CS_ADDRESS_BYTES]);
bool cs_address_is_of_name(const char *address);
bool cs_address_is_of_registry(const char *address);
/* The registry of the keeper with this name; "" is the one that is started on demand. */
uint64_t cs_keeper_id(const char *name);

#endif
