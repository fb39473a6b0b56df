/* Where names, directories of tickets and keepers listen. */
#ifndef CS_ADDRESS_H
#define CS_ADDRESS_H

#include "platform.h"

void cs_address_of_name(const char *name, char address[CS_ADDRESS_BYTES]);
/* Replica 0 has the name's own address. */
void cs_address_of_replica(const char *name, uint32_t index, char address[CS_ADDRESS_BYTES]);
void cs_address_of_directory(uint64_t directory_id, char address[CS_ADDRESS_BYTES]);
bool cs_address_is_of_name(const char *address);
bool cs_address_is_of_directory(const char *address);
/* The directory id of the keeper with this name; "" is the one that is started on demand. */
uint64_t cs_keeper_id(const char *name);

#endif
