#include "base/numbers.h"
#include "platform.h"

uint64_t cushare_now_ns(void) {
    return cs_os_now_ns();
}

uint64_t cs_unix_ms(void) {
    uv_timeval64_t now = {0, 0};
    uv_gettimeofday(&now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_usec / 1000;
}

cushare_status cs_random(void *bytes, size_t count) {
    return cs_os_random(bytes, count);
}

uint64_t cs_hash(const void *bytes, size_t count) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < count; i++) {
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    }
    return hash;
}
