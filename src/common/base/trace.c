#include "base/trace.h"
#include "base/text.h"
#include "platform.h"

uint32_t cs_is_tracing;

#ifdef CUSHARE_HAS_NVTX

#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>

static nvtxDomainHandle_t domain;

/* NVTX would load that library even into a privileged process, which gets no variable here. */
static void find_profiler(void) {
    char library[CS_PATH_BYTES];
    if (cs_os_environment("NVTX_INJECTION64_PATH", library, sizeof library)) {
        domain = nvtxDomainCreateA("cushare");
        cs_store32(&cs_is_tracing, 1);
    }
}

void cs_trace_start(void) {
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, find_profiler);
}

void cs_trace_begin(const char *what, const char *name, uint64_t number) {
    char label[CUSHARE_MAX_NAME_BYTES + 64];
    cs_format(label, sizeof label, "%s%s%s", what, name[0] ? " " : "", name);
    nvtxEventAttributes_t range = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = label};
    if (number) {
        cs_append(label, sizeof label, " #%" PRIu64, number);
        range.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
        range.payload.ullValue = number;
    }
    nvtxDomainRangePushEx(domain, &range);
}

void cs_trace_end(void) {
    nvtxDomainRangePop(domain);
}

#else

void cs_trace_start(void) {}

void cs_trace_begin(const char *what, const char *name, uint64_t number) {
    (void)what;
    (void)name;
    (void)number;
}

void cs_trace_end(void) {}

#endif
