#include "buffer/pages.h"

/* Only the pages of members that have joined are ever touched. */
static uint64_t total_bytes(void) {
    return (uint64_t)cs_os_page_bytes() * (2 + CS_MOST_MEMBERS);
}

cushare_status cs_pages_create(cs_range *range) {
    cs_segment *part = NULL;
    CS_TRY(cs_segment_allocate_part(range->segment, &cs_host_memory, total_bytes(),
                                    CS_MEMORY_SPARSE, &part));
    char *base = cs_region_host(part->region);
    cs_writer_page *writer = (void *)(base + cs_os_page_bytes());
    /* The first copy starts with version 0. */
    writer->contents[0][0].versions = 1;
    return cs_range_add_part(range, CS_PART_PAGES, part);
}

cushare_status cs_pages_map(const cs_range *range, cs_pages *pages) {
    const cs_segment *part = cs_range_part(range, CS_PART_PAGES);
    void *address = NULL;
    CS_TRY(cs_os_memory_map(part ? part->memory.handle : CS_NO_HANDLE, total_bytes(), 0, &address));
    size_t stride = cs_os_page_bytes();
    *pages = (cs_pages){.home = address,
                        .writer = (void *)((char *)address + stride),
                        .member_pages = (char *)address + 2 * stride,
                        .stride = stride};
    return cs_os_memory_protect(address, total_bytes(), false);
}

cushare_status cs_pages_unprotect(const cs_pages *pages, const void *page) {
    return cs_os_memory_protect((void *)page, pages->stride, true);
}

void cs_pages_unmap(const cs_pages *pages) {
    cs_os_memory_unmap((void *)pages->home, total_bytes());
}
