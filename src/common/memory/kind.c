#include "memory/kind.h"

static const cs_memory_kind *const exportable[] = {&cs_vmm_memory, &cs_ipc_memory};

const cs_memory_kind *cs_exportable_kind(size_t rank) {
    return rank < CS_COUNT(exportable) ? exportable[rank] : NULL;
}

const cs_memory_kind *cs_kind_numbered(uint64_t number) {
    static const cs_memory_kind *const kinds[] = {&cs_vmm_memory, &cs_ipc_memory, &cs_host_memory};
    for (size_t i = 0; i < CS_COUNT(kinds); i++) {
        if (kinds[i]->number == number) {
            return kinds[i];
        }
    }
    return number == 0 ? NULL : &cs_private_memory;
}
