/* Physical device memory: shared memory behind a page that describes it to importers. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

typedef struct block_header {
    uint64_t magic, id, bytes;
    int card;
} block_header;

#define HEADER_MAGIC 0x6d69732d61647563ULL
#define PAGE ((size_t)4096)

/* Touching every page would make large allocations slow, so past the start only one page in
 * each MiB, and the last, hold junk. */
void sim_fill_junk(unsigned char *data, size_t bytes) {
    enum { JUNK = 0xa5, DENSE = 16 << 10, STRIDE = 1 << 20 };
    for (size_t at = 0; at < bytes; at += STRIDE) {
        size_t wanted = at == 0 ? DENSE : PAGE;
        memset(data + at, JUNK, bytes - at < wanted ? bytes - at : wanted);
    }
    if (bytes > PAGE) {
        memset(data + bytes - PAGE, JUNK, PAGE);
    }
}

static int map_block(sim_block **block, os_object object, const block_header *header) {
    size_t bytes = (size_t)header->bytes;
    *block = malloc(sizeof **block);
    unsigned char *view = *block != NULL ? os_map(object, PAGE + bytes) : NULL;
    if (view == NULL) {
        free(*block);
        return SIM_OUT_OF_MEMORY;
    }
    **block = (sim_block){.data = view + PAGE,
                          .bytes = bytes,
                          .object = OS_NO_OBJECT,
                          .id = header->id,
                          .card = header->card,
                          .references = 1};
    sim.counts.device_bytes += bytes;
    return SIM_OK;
}

static int create_zeroed(sim_block **block, const block_header *header, bool shareable) {
    os_object object = os_memory_create(PAGE + (size_t)header->bytes, sim.machine);
    if (object == OS_NO_OBJECT) {
        return SIM_OUT_OF_MEMORY;
    }
    int result = map_block(block, object, header);
    if (result == SIM_OK && shareable) {
        memcpy((*block)->data - PAGE, header, sizeof *header);
        (*block)->object = object;
    } else {
        os_close(object);
    }
    return result;
}

int sim_block_create(sim_block **block, size_t bytes, int card, bool shareable) {
    static uint64_t last_id;
    if (bytes > SIM_DEVICE_BYTES || sim.counts.device_bytes + bytes > SIM_DEVICE_BYTES) {
        return SIM_OUT_OF_MEMORY;
    }
    last_id = last_id != 0 ? last_id + 1 : sim_process_seed();
    block_header header = {HEADER_MAGIC, last_id, bytes, card};
    SIM_TRY(create_zeroed(block, &header, shareable));
    sim_fill_junk((*block)->data, bytes);
    return SIM_OK;
}

int sim_block_import(sim_block **block, os_object object) {
    void *view = os_map(object, PAGE);
    if (view == NULL) {
        return SIM_INVALID_HANDLE;
    }
    block_header header;
    memcpy(&header, view, sizeof header);
    os_unmap(view, PAGE);
    if (header.magic != HEADER_MAGIC || header.bytes > SIM_DEVICE_BYTES) {
        return SIM_INVALID_HANDLE;
    }
    int device = sim_device_of(header.card);
    if (device < 0 ||
        (sim_current() != NULL && sim_current()->device != device && !sim.profile->peer_access)) {
        return SIM_INVALID_DEVICE;
    }
    return sim.profile->imports_zeros ? create_zeroed(block, &header, false)
                                      : map_block(block, object, &header);
}

void sim_block_release(sim_block *block) {
    if (--block->references > 0) {
        return;
    }
    os_unmap(block->data - PAGE, PAGE + block->bytes);
    if (block->object != OS_NO_OBJECT) {
        os_close(block->object);
    }
    sim.counts.device_bytes -= block->bytes;
    free(block);
}
