// Holds the library's driver declarations, and the simulated driver's, against the toolkit's
// cuda.h. What can be is checked while compiling.
#include "calls.h"

#include <cuda.h>

#include <cstddef>
#include <cstdio>
#include <string_view>
#include <tuple>
#include <type_traits>

// CUDA 12 declares both versions, and gives the plain name to the older.
#ifndef cuDeviceGetUuid
#define cuDeviceGetUuid cuDeviceGetUuid_v2
#endif

// CUDA 13 gave these names to newer versions, which an older cuda.h may not declare.
#if CUDA_VERSION < 12080
using CUmemcpyAttributes = cs_cu_copy_attributes;
enum { CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1, CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE = 1 };
extern "C" CUresult cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end);
#endif
#if CUDA_VERSION < 13000
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *firsts,
                               size_t attribute_count, CUstream stream);
#undef cuMemcpyBatchAsync
#define cuMemcpyBatchAsync cuMemcpyBatchAsync_v2
#define cuEventElapsedTime cuEventElapsedTime_v2
#endif

namespace {

// Whether two types are passed alike, and point to things that are. Ours may say void.
template <class Ours, class Theirs> constexpr bool alike();

template <class... Ours, class... Theirs>
constexpr bool calls_alike(std::tuple<Ours...> * /*ours*/, std::tuple<Theirs...> * /*theirs*/) {
    if constexpr (sizeof...(Ours) == sizeof...(Theirs)) {
        return (alike<Ours, Theirs>() && ...);
    } else {
        return false;
    }
}

template <class Result, class... Parameters>
std::tuple<Result *, Parameters...> *parts_of(Result (*)(Parameters...));

template <class Ours, class Theirs> constexpr bool alike() {
    if constexpr (std::is_void_v<Ours>) {
        return true;
    } else if constexpr (std::is_function_v<Ours>) {
        return calls_alike(decltype(parts_of(std::declval<Ours *>())){},
                           decltype(parts_of(std::declval<Theirs *>())){});
    } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
        return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
    } else {
        return std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
               std::is_class_v<Ours> == std::is_class_v<Theirs> && sizeof(Ours) == sizeof(Theirs);
    }
}

static_assert(!alike<int(int), int(int, int)>(), "arity is checked");
static_assert(!alike<int(unsigned), int(size_t)>(), "sizes are checked");
static_assert(!alike<int(int *), int(size_t *)>(), "what is pointed to is checked");
static_assert(!alike<int(void *), int(CUdeviceptr)>(), "pointers are told from integers");

#define SAME_CONSTANT(name)                                                                        \
    static_assert(static_cast<int>(CS_##name) == static_cast<int>(name), #name);
#include "driver_constants.h"

#define SAME_RESULT(name, code) static_assert(CUDA_ERROR_##name == (code), #name);
SIM_RESULTS(SAME_RESULT)

#define SAME_LAYOUT(ours, theirs)                                                                  \
    static_assert(sizeof(ours) == sizeof(theirs) && alignof(ours) == alignof(theirs), #ours)
#define SAME_FIELD(ours, field, theirs, their_field)                                               \
    static_assert(offsetof(ours, field) == offsetof(theirs, their_field) &&                        \
                      sizeof(ours::field) == sizeof(theirs::their_field),                          \
                  #field)

SAME_LAYOUT(cs_cu_result, CUresult);
SAME_LAYOUT(cs_cu_pointer, CUdeviceptr);
SAME_LAYOUT(cs_cu_allocation, CUmemGenericAllocationHandle);
SAME_LAYOUT(cs_cu_uuid, CUuuid);
SAME_LAYOUT(cs_cu_ipc_handle, CUipcMemHandle);
SAME_LAYOUT(cs_cu_location, CUmemLocation);
SAME_FIELD(cs_cu_location, type, CUmemLocation, type);
SAME_FIELD(cs_cu_location, id, CUmemLocation, id);
SAME_LAYOUT(cs_cu_allocation_properties, CUmemAllocationProp);
SAME_FIELD(cs_cu_allocation_properties, type, CUmemAllocationProp, type);
SAME_FIELD(cs_cu_allocation_properties, handle_types, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(cs_cu_allocation_properties, location, CUmemAllocationProp, location);
SAME_FIELD(cs_cu_allocation_properties, win32_metadata, CUmemAllocationProp, win32HandleMetaData);
SAME_FIELD(cs_cu_allocation_properties, flags, CUmemAllocationProp, allocFlags);
SAME_LAYOUT(cs_cu_access, CUmemAccessDesc);
SAME_FIELD(cs_cu_access, location, CUmemAccessDesc, location);
SAME_FIELD(cs_cu_access, flags, CUmemAccessDesc, flags);
SAME_LAYOUT(cs_cu_copy_2d, CUDA_MEMCPY2D);
static_assert(offsetof(cs_cu_copy_2d, to) == offsetof(CUDA_MEMCPY2D, dstXInBytes), "to");
SAME_FIELD(cs_cu_rows, memory_type, CUDA_MEMCPY2D, srcMemoryType);
SAME_FIELD(cs_cu_rows, device, CUDA_MEMCPY2D, srcDevice);
SAME_FIELD(cs_cu_rows, pitch, CUDA_MEMCPY2D, srcPitch);
SAME_FIELD(cs_cu_copy_2d, width, CUDA_MEMCPY2D, WidthInBytes);
SAME_FIELD(cs_cu_copy_2d, height, CUDA_MEMCPY2D, Height);
#if CUDA_VERSION >= 12080
SAME_LAYOUT(cs_cu_copy_attributes, CUmemcpyAttributes);
SAME_FIELD(cs_cu_copy_attributes, source_order, CUmemcpyAttributes, srcAccessOrder);
SAME_FIELD(cs_cu_copy_attributes, flags, CUmemcpyAttributes, flags);
#endif

// cuda.h's macros turn a function's plain name into its current symbol.
#define QUOTE(text) std::string_view(#text)

#define SAME_FUNCTION(member, symbol, older, parameters)                                           \
    static_assert(alike<int parameters, decltype(member)>(), "the signature of " #member);         \
    static_assert(QUOTE(member) == (symbol), "the symbol of " #member);                            \
    static_assert(sizeof(older) == 1 || std::string_view(#member) == (older),                      \
                  "the older symbol of " #member);
#define LIBRARY_FUNCTIONS(X) CS_CU_REQUIRED(X) CS_CU_VMM(X) CS_CU_IPC(X) CS_CU_OPTIONAL(X)
LIBRARY_FUNCTIONS(SAME_FUNCTION)

// The simulated driver has newer versions of three functions than an older cuda.h declares.
#if CUDA_VERSION < 13000
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context);
CUresult cuCtxSynchronize_v2(CUcontext context);
#endif
#if CUDA_VERSION < 12050
CUresult cuCtxCreate_v4(CUcontext *context, void *options, unsigned flags, CUdevice device);
#endif

// It also has older versions of two functions, which cuda.h no longer declares.
#define SAME_CALL(name, suffix, needs, parameters, arguments)                                      \
    static_assert(std::string_view(#name) == "cuCtxCreate" ||                                      \
                      std::string_view(#name) == "cuGetProcAddress" ||                             \
                      (alike<int parameters, decltype(name)>() && QUOTE(name) == #name #suffix),   \
                  "the simulated " #name);
SIM_CALLS(SAME_CALL)

} // namespace

int main() {
#define ONE(...) 1,
    constexpr int functions[] = {LIBRARY_FUNCTIONS(ONE)};
    std::printf("%zu functions match the cuda.h of CUDA %d\n", std::size(functions), CUDA_VERSION);
    return 0;
}
