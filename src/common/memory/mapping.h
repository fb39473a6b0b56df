/* A segment as an importer reaches it. Only the handshake changes one, and only while no frame can
 * use it. Importing needs the CUDA context to be current, and may take a while. */
#ifndef CS_MAPPING_H
#define CS_MAPPING_H

#include "memory/region.h"

typedef struct cs_mapping {
    cs_offer offer;
    cs_choice choice;
    cs_region *shared; /* the owner's memory, or its mirror */
    cs_region *copy;   /* on `staged`, this side's device memory */
    cs_region *descriptions;
    bool has_kind_failed; /* on the owner's own GPU, which counts against the kind */
    /* The rest is a ring's consumer's. */
    cs_list node;
    bool is_usable; /* frames may lie in it */
    uint32_t loans;
} cs_mapping;

typedef enum cs_owner_location {
    CS_OWNER_ELSEWHERE,
    CS_OWNER_IN_PROCESS,
    CS_OWNER_GONE
} cs_owner_location;

/* How the owner's memory is kept from the application's writes. */
typedef enum cs_protection {
    CS_WRITABLE,
    CS_READ_ONLY_PREFERRED, /* where the best transport can be mapped so */
    CS_READ_ONLY_REQUIRED   /* a transport that cannot be is passed over */
} cs_protection;

/* Who is importing from whom. */
typedef struct cs_importer {
    cushare_context *context;
    cs_policy policy;
    const cs_owner_info *owner;
    cs_owner_location owner_location;
    cs_protection protection;
    bool is_foreign; /* device memory goes to the application's cushare_importer */
} cs_importer;

void cs_mapping_free(cs_mapping *mapping);

/* Tries, best first, each zero-copy transport that has no reason against it yet. */
bool cs_mapping_try_zero_copy(cs_mapping *mapping, const cs_importer *importer);
/* Imports device memory, or borrows it where this process cannot import its own. */
cushare_status cs_importer_import(const cs_importer *importer, const cs_memory_handle *memory,
                                  cs_region **region);
/* Makes `memory`, which is on the host, the mapping's shared region, for the CPU or for uploads. */
cushare_status cs_mapping_import_host(cs_mapping *mapping, const cs_importer *importer,
                                      const cs_memory_handle *memory);
/* Writes an echo for the owner to find, if the memory is shared directly. */
cushare_status cs_mapping_echo(const cs_mapping *mapping, const cs_importer *importer,
                               uint32_t index, cs_import_report *report);
/* Undoes the import, and holds `reason` against its transport. */
void cs_mapping_reject(cs_mapping *mapping, const char *reason);

/* The region that frames are lent from. */
static inline cs_region *cs_mapping_region(const cs_mapping *mapping) {
    return mapping->copy ? mapping->copy : mapping->shared;
}

/* NULL if the region is not mapped. */
static inline char *cs_mapping_slot(const cs_mapping *mapping, uint32_t slot) {
    char *data = cs_region_data(cs_mapping_region(mapping));
    return data ? data + cs_shape_offset(&mapping->offer.shape, slot) : NULL;
}

static inline const char *cs_mapping_description(const cs_mapping *mapping, uint32_t slot) {
    return cs_region_host(mapping->descriptions) +
           cs_shape_description_offset(&mapping->offer.shape, slot);
}

#endif
