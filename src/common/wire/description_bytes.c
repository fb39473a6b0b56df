/* Descriptions as bytes, for programs that store them or send them elsewhere. */
#include "base/options.h"
#include "wire/description.h"

#include <inttypes.h>
#include <stdlib.h>

cushare_status cushare_description_pack(const cushare_description *description, char **packed,
                                        size_t *packed_bytes) {
    if (!packed || !packed_bytes) {
        return cs_fail_null("packed and packed_bytes");
    }
    *packed = NULL;
    *packed_bytes = 0;
    cs_description copy = {{0}, NULL, 0};
    cushare_status status = cs_description_set(&copy, description, CUSHARE_MAX_BYTES,
                                               CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES);
    size_t length = status == CUSHARE_OK ? cs_description_packed_bytes(&copy) : 0;
    if (length > 0) {
        *packed = malloc(length);
        if (*packed) {
            cs_description_pack(&copy, *packed);
            *packed_bytes = length;
        } else {
            status = cs_fail_memory();
        }
    }
    cs_description_free(&copy);
    return status;
}

cushare_status cushare_description_unpack(const void *packed, size_t packed_bytes,
                                          uint64_t data_bytes, cushare_description *description,
                                          char **storage) {
    CS_CLEAR_RESULT(storage);
    if (!packed && packed_bytes > 0) {
        return cs_fail_null("packed");
    }
    if (data_bytes > CUSHARE_MAX_BYTES ||
        packed_bytes > CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES + CS_DESCRIPTION_HEADER_BYTES) {
        return cs_fail(CUSHARE_PROTOCOL,
                       "no description takes %zu bytes for %" PRIu64 " bytes of data; check where "
                       "these sizes came from",
                       packed_bytes, data_bytes);
    }
    cs_description copy = {{0}, NULL, 0};
    cushare_status status = cs_description_unpack(&copy, packed, packed_bytes, data_bytes);
    if (status == CUSHARE_PROTOCOL) {
        status = cs_fail(status,
                         "the packed description is damaged, or does not fit its %" PRIu64
                         " bytes of data; check where it came from",
                         data_bytes);
    } else if (status == CUSHARE_OK) {
        status = cs_info_write(description, &copy.description, sizeof copy.description,
                               "cushare_description");
    }
    if (status == CUSHARE_OK) {
        *storage = copy.storage;
    } else {
        cs_description_free(&copy);
    }
    return status;
}
