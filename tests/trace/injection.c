/* A stand-in for a profiler, which prints each NVTX range on stderr. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <inttypes.h>
#include <stdio.h>

static char domain_name[64];

static nvtxDomainHandle_t NVTX_API create_domain(const char *name) {
    (void)snprintf(domain_name, sizeof domain_name, "%s", name);
    return (nvtxDomainHandle_t)domain_name;
}

static int NVTX_API push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range) {
    return fprintf(stderr, "push|%s|%s|%" PRIu64 "\n", (const char *)domain, range->message.ascii,
                   range->payloadType == NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 ? range->payload.ullValue
                                                                          : 0);
}

static int NVTX_API pop(nvtxDomainHandle_t domain) {
    return fprintf(stderr, "pop|%s\n", (const char *)domain);
}

/* NVTX looks this name up. */
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable functions = NULL;
    unsigned count = 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count)) {
        return 0;
    }
    *functions[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *functions[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *functions[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
