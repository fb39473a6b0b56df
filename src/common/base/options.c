#include "base/options.h"
#include "base/numbers.h"

#include <string.h>

/* Far above any real struct; it catches a size that was never set. */
enum { LARGEST_STRUCT = 16384 };

static cushare_status read_size(const void *given, const char *type, size_t *size) {
    memcpy(size, given, sizeof *size);
    if (*size < sizeof *size || *size > LARGEST_STRUCT || *size % 4 != 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "%s.struct_size is %zu; set it to sizeof(%s)",
                       type, *size, type);
    }
    return CUSHARE_OK;
}

cushare_status cs_options_read(void *copy, size_t size, const void *given, const char *type) {
    memset(copy, 0, size);
    if (!given) {
        return CUSHARE_OK;
    }
    size_t given_size;
    CS_TRY(read_size(given, type, &given_size));
    for (size_t i = size; i < given_size; i++) {
        if (((const unsigned char *)given)[i] != 0) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "%s sets a field that cushare %s does not know; upgrade the library",
                           type, cushare_version());
        }
    }
    memcpy(copy, given, cs_min(size, given_size));
    return CUSHARE_OK;
}

cushare_status cs_info_write(void *given, const void *whole, size_t size, const char *type) {
    if (!given) {
        return cs_fail_null(type);
    }
    size_t given_size;
    CS_TRY(read_size(given, type, &given_size));
    char *fields = (char *)given + sizeof size;
    size_t shared = cs_min(size, given_size) - sizeof size;
    memcpy(fields, (const char *)whole + sizeof size, shared);
    memset(fields + shared, 0, given_size - sizeof size - shared);
    return CUSHARE_OK;
}
