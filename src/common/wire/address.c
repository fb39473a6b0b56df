#include "wire/address.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

void cs_address_of_name(const char *name, char address[CS_ADDRESS_BYTES]) {
    cs_format(address, CS_ADDRESS_BYTES, "n%016" PRIx64, cs_hash(name, strlen(name)));
}

void cs_address_of_replica(const char *name, uint32_t index, char address[CS_ADDRESS_BYTES]) {
    cs_address_of_name(name, address);
    if (index > 0) {
        cs_append(address, CS_ADDRESS_BYTES, "r%u", (unsigned)index);
    }
}

void cs_address_of_directory(uint64_t directory_id, char address[CS_ADDRESS_BYTES]) {
    cs_format(address, CS_ADDRESS_BYTES, "d%016" PRIx64, directory_id);
}

bool cs_address_is_of_name(const char *address) {
    return address[0] == 'n';
}

bool cs_address_is_of_directory(const char *address) {
    return address[0] == 'd';
}

uint64_t cs_keeper_id(const char *name) {
    return cs_hash(name, strlen(name));
}
