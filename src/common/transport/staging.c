#include "transport/staging.h"
#include "ring/ring.h"

/* What the link would have carried in the time that one more chunk and its fence cost. */
#define CHUNK_COST_BYTES (256 * CS_KIB)
/* Behind another frame the link is busy both ways already, so chunks only cost. */
#define BACKLOG_FACTOR 4
/* So that queueing a huge frame does not fill the driver's queue, and block. */
#define MOST_CHUNKS 256

/* A frame takes about size + chunk + (size / chunk) * cost, which is least where the chunk is
 * the square root of size * cost. */
uint32_t cs_staging_chunk_bytes(uint64_t frame_bytes, bool has_backlog) {
    uint64_t chunk = CHUNK_COST_BYTES;
    while (2 * chunk * chunk <= frame_bytes * CHUNK_COST_BYTES) {
        chunk *= 2;
    }
    chunk *= has_backlog ? BACKLOG_FACTOR : 1;
    while (chunk < CS_GIB && chunk * MOST_CHUNKS < frame_bytes) {
        chunk *= 2;
    }
    return (uint32_t)chunk;
}

cushare_status cs_staging_download(cs_fences *fences, const cs_download *download) {
    uint32_t count = (uint32_t)cs_chunk_count(download->bytes, download->chunk_bytes);
    for (uint32_t chunk = 0; chunk < count; chunk++) {
        uint64_t at = (uint64_t)chunk * download->chunk_bytes;
        uint64_t bytes = cs_min(download->chunk_bytes, download->bytes - at);
        if (bytes > 0) {
            CS_TRY(CS_CU(cuMemcpyDtoHAsync, download->to + at,
                         cs_device_address(download->from + at), bytes, fences->side_stream));
        }
        CS_TRY(cs_fences_submit(fences, fences->side_stream, download->word,
                                download->base + chunk + 1));
    }
    return CUSHARE_OK;
}

cushare_status cs_staging_upload(cs_fences *fences, cs_upload *upload, char *to, const char *from,
                                 uint64_t arrived, bool is_whole, uint32_t *word) {
    uint64_t at = upload->queued_bytes;
    if (arrived > at) {
        CS_TRY(CS_CU(cuMemcpyHtoDAsync, cs_device_address(to + at), from + at, arrived - at,
                     fences->side_stream));
        upload->queued_bytes = arrived;
        if (!is_whole && cs_os_gpu_needs_flush()) {
            cs_cu.cuStreamQuery(fences->side_stream);
        }
    }
    if (is_whole) {
        CS_TRY(cs_fences_submit(fences, fences->side_stream, word, upload->target + 1));
        upload->target++;
        upload->is_queued = true;
    }
    return CUSHARE_OK;
}
