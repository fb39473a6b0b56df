#include "base/uuid.h"
#include "base/text.h"

#include <string.h>

bool cs_uuid_equals(const cs_uuid *a, const cs_uuid *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

bool cs_uuid_is_set(const cs_uuid *uuid) {
    static const cs_uuid unset = {{0}};
    return !cs_uuid_equals(uuid, &unset);
}

void cs_uuid_print(const cs_uuid *uuid, char text[CS_UUID_TEXT_BYTES]) {
    char hex[2 * sizeof uuid->bytes + 1];
    cs_hex_encode(hex, uuid->bytes, sizeof uuid->bytes);
    text[0] = '\0';
    if (cs_uuid_is_set(uuid)) {
        cs_format(text, CS_UUID_TEXT_BYTES, "GPU-%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12,
                  hex + 16, hex + 20);
    }
}
