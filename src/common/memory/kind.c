#include "memory/kind.h"

static const cs_memory_kind *const exportable[] = {&cs_vmm_memory, &cs_ipc_memory};

const cs_memory_kind *cs_exportable_kind(size_t rank) {
    return rank < CS_COUNT(exportable) ? exportable[rank] : NULL;
}

const cs_memory_kind *cs_kind_numbered(uint64_t number) {
    for (size_t rank = 0; rank < CS_COUNT(exportable); rank++) {
        if (exportable[rank]->number == number) {
            return exportable[rank];
        }
    }
    if (number == cs_host_memory.number) {
        return &cs_host_memory;
    }
    return number == 0 ? NULL : &cs_private_memory;
}
