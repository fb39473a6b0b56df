/* The library's exports. Each call is counted and given its faults here, and then goes either to
 * the simulation or to the driver behind. */
#include "sim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef void (*any_function)(void);

/* One exported symbol, and the same symbol in the driver behind. */
typedef struct variant {
    const char *symbol;
    any_function exported;
    any_function behind;
} variant;

typedef struct entry {
    const char *name;
    int needs;
    variant plain;
    variant per_thread; /* empty if the call involves no stream */
    uint64_t calls;
    int fault; /* the profile's */
} entry;

#define PROTOTYPE(name, suffix, needs, parameters, arguments) EXPORT int name##suffix parameters;
#define PROTOTYPE_PTDS(name, suffix, needs, parameters, arguments)                                 \
    EXPORT int name##suffix##_ptds parameters;
#define PROTOTYPE_PTSZ(name, suffix, needs, parameters, arguments)                                 \
    EXPORT int name##suffix##_ptsz parameters;
#define INDEX(name, suffix, needs, parameters, arguments) INDEX_##name,
#define VARIANT(symbol)                                                                            \
    { #symbol, (any_function)symbol }
#define ENTRY(name, suffix, needs, parameters, arguments) {#name, needs, VARIANT(name##suffix)},
#define ENTRY_PTDS(name, suffix, needs, parameters, arguments)                                     \
    {#name, needs, VARIANT(name##suffix), VARIANT(name##suffix##_ptds)},
#define ENTRY_PTSZ(name, suffix, needs, parameters, arguments)                                     \
    {#name, needs, VARIANT(name##suffix), VARIANT(name##suffix##_ptsz)},

SIM_CALLS(PROTOTYPE)
SIM_DEFAULT_STREAM_CALLS(PROTOTYPE_PTDS)
SIM_STREAM_CALLS(PROTOTYPE_PTSZ)
EXPORT int cuDeviceGetUuid(cs_cu_uuid *uuid, int device);
EXPORT int cuDevicePrimaryCtxRelease(int device);
EXPORT int cuDevicePrimaryCtxReset(int device);
EXPORT int cuEventElapsedTime(float *ms, void *start, void *end);
EXPORT int cuIpcOpenMemHandle(cs_cu_pointer *address, cs_cu_ipc_handle handle, unsigned flags);
EXPORT bool cuda_sim_count(cuda_sim_counts *counts);
EXPORT uint64_t cuda_sim_calls(const char *call);
EXPORT uint64_t cuda_sim_turns(void);
EXPORT void cuda_sim_fail(const char *call, int code, uint64_t after, uint64_t times);
EXPORT uint64_t cuda_sim_stop_failing(void);
EXPORT void cuda_sim_raise_sticky(int code);

enum { SIM_ADJUSTED_CALLS(INDEX) ADJUSTED_COUNT };
enum { LAST_ADJUSTED = ADJUSTED_COUNT - 1, SIM_UNADJUSTED_CALLS(INDEX) CALL_COUNT };
/* clang-format off */
static entry entries[CALL_COUNT] = {
    SIM_ADJUSTED_CALLS(ENTRY)
    SIM_PLAIN_CALLS(ENTRY)
    SIM_DEFAULT_STREAM_CALLS(ENTRY_PTDS)
    SIM_STREAM_CALLS(ENTRY_PTSZ)
};
/* clang-format on */
static bool in_front;
static CS_THREAD_LOCAL bool in_per_thread_call;
sim_state sim;

void sim_die(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "cuda_sim: %s\n", message);
    (void)fflush(stderr);
    abort();
}

/* NULL if it is unset or empty. */
static const char *setting(const char *name) {
    const char *value = os_environment_or(name, "");
    return value[0] != 0 ? value : NULL;
}

static any_function find_function(void *library, const char *symbol) {
    void *address = os_library_symbol(library, symbol);
    any_function function = NULL;
    memcpy((void *)&function, (const void *)&address, sizeof function);
    return function;
}

/* False if the driver behind is this very library: a copy that another one stands in front of. */
static bool bind_driver_behind(const char *front) {
    void *library = os_library_open(strcmp(front, "1") == 0 ? NULL : front);
    if (library == NULL) {
        sim_die("CUSHARE_SIM_FRONT is set, but the driver to stand in front of does not load");
    }
    if (find_function(library, "cuda_sim_count") == (any_function)cuda_sim_count) {
        return false;
    }
    for (entry *call = entries; call < entries + CALL_COUNT; call++) {
        call->plain.behind = find_function(library, call->plain.symbol);
        call->fault = call->plain.behind == NULL ? SIM_NOT_FOUND : SIM_OK;
        if (call->per_thread.symbol != NULL) {
            call->per_thread.behind = find_function(library, call->per_thread.symbol);
        }
    }
    return true;
}

static void apply_profile_faults(void) {
    for (entry *call = entries; call < entries + CALL_COUNT; call++) {
        if (sim.profile->no_vmm && (call->needs & SIM_VMM) == SIM_VMM) {
            call->fault = SIM_NOT_SUPPORTED;
        }
        for (size_t i = 0; i < CS_COUNT(sim.profile->faults); i++) {
            const sim_fault *fault = &sim.profile->faults[i];
            if (fault->call != NULL && sim_names_call(fault->call, call->name)) {
                call->fault = fault->code;
            }
        }
    }
}

static void configure(void) {
    os_start();
    const char *front = setting("CUSHARE_SIM_FRONT");
    if (front != NULL && strcmp(front, "0") != 0) {
        in_front = bind_driver_behind(front);
        if (!in_front) { /* the settings are meant for the copy in front */
            sim.profile = sim_profile_find(NULL, false);
            return;
        }
    }
    sim.profile = sim_profile_find(setting("CUSHARE_SIM"), in_front);
    apply_profile_faults();
    sim_failures_parse(setting("CUSHARE_SIM_FAIL"));
    /* A hash, since any text may name the machine. */
    for (const char *at = os_environment_or("CUSHARE_SIM_MACHINE", ""); *at != 0; at++) {
        sim.machine = sim.machine * 1099511628211ULL + (unsigned char)*at;
    }
    const char *delay = setting("CUSHARE_SIM_DELAY_US");
    if (delay != NULL) {
        if (delay[strspn(delay, "0123456789")] != 0) {
            sim_die("CUSHARE_SIM_DELAY_US=%s is not a number of microseconds", delay);
        }
        sim.delay_us = strtoull(delay, NULL, 10);
    }
}

static void lock_configured(void) {
    os_lock();
    if (sim.profile == NULL) {
        configure();
    }
}

static int check_needs(int needs) {
    if (!in_front && needs != SIM_ALWAYS && !sim_is_started()) {
        return SIM_NOT_INITIALIZED;
    }
    if ((needs & SIM_HEALTHY) == SIM_HEALTHY) {
        SIM_TRY(sim.sticky);
    }
    if (in_front) {
        return SIM_OK;
    }
    if (sim_in_host_function()) {
        return SIM_NOT_PERMITTED;
    }
    if ((needs & SIM_CURRENT) == SIM_CURRENT) {
        SIM_TRY(sim_check_current());
    }
    return (needs & SIM_UNSAFE) == SIM_UNSAFE ? sim_capture_check_unsafe() : SIM_OK;
}

/* Gives the code that stops the call, if any. `afterwards` is one to fail it with once it ran. */
static int admit(entry *call, int *afterwards) {
    call->calls++;
    bool by_wildcard = false;
    int failure = sim_failure_due(call->name, &by_wildcard);
    if (by_wildcard && (call->needs & SIM_GIVES_BACK) != 0) {
        *afterwards = failure;
    } else {
        SIM_TRY(failure);
    }
    SIM_TRY(check_needs(call->needs));
    return call->fault;
}

bool sim_in_per_thread_call(void) {
    return in_per_thread_call;
}

static any_function behind(const entry *call) {
    return in_per_thread_call ? call->per_thread.behind : call->plain.behind;
}

#define DISPATCH(name, suffix, needs, parameters, arguments)                                       \
    static int dispatch_##name parameters {                                                        \
        int afterwards = SIM_OK;                                                                   \
        lock_configured();                                                                         \
        int result = admit(&entries[INDEX_##name], &afterwards);                                   \
        if (result == SIM_OK && !in_front) {                                                       \
            result = sim_##name arguments;                                                         \
        }                                                                                          \
        sim_unlock();                                                                              \
        if (result == SIM_OK && in_front) {                                                        \
            result = ((int(*) parameters)behind(&entries[INDEX_##name]))arguments;                 \
        }                                                                                          \
        return afterwards != SIM_OK ? afterwards : result;                                         \
    }
#define DEFINE(name, suffix, needs, parameters, arguments)                                         \
    int name##suffix parameters {                                                                  \
        return dispatch_##name arguments;                                                          \
    }
#define DEFINE_PER_THREAD(symbol, name, parameters, arguments)                                     \
    int symbol parameters {                                                                        \
        in_per_thread_call = true;                                                                 \
        int result = dispatch_##name arguments;                                                    \
        in_per_thread_call = false;                                                                \
        return result;                                                                             \
    }
#define DEFINE_PTDS(name, suffix, needs, parameters, arguments)                                    \
    DEFINE_PER_THREAD(name##suffix##_ptds, name, parameters, arguments)
#define DEFINE_PTSZ(name, suffix, needs, parameters, arguments)                                    \
    DEFINE_PER_THREAD(name##suffix##_ptsz, name, parameters, arguments)

SIM_CALLS(DISPATCH)
SIM_UNADJUSTED_CALLS(DEFINE)
SIM_DEFAULT_STREAM_CALLS(DEFINE_PTDS)
SIM_STREAM_CALLS(DEFINE_PTSZ)

static const sim_profile *profile(void) {
    lock_configured();
    os_unlock();
    return sim.profile;
}

int cuInit(unsigned flags) {
    if (profile()->crashes) {
        os_crash();
    }
    while (profile()->hangs) {
        os_sleep_us(1000000000);
    }
    return dispatch_cuInit(flags);
}

int cuDriverGetVersion(int *version) {
    SIM_TRY(dispatch_cuDriverGetVersion(version));
    if (sim.profile->version != 0) {
        *version = sim.profile->version;
    }
    return SIM_OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    SIM_TRY(dispatch_cuDeviceGetAttribute(value, attribute, device));
    sim_profile_adjust(sim.profile, attribute, value);
    return SIM_OK;
}

/* The simulation limits the total. In front nothing is tracked, so the limit is on each call. */
int cuMemHostRegister_v2(void *host, size_t bytes, unsigned flags) {
    size_t limit = profile()->pin_limit;
    if (in_front && limit != 0 && bytes > limit) {
        return SIM_OUT_OF_MEMORY;
    }
    return dispatch_cuMemHostRegister(host, bytes, flags);
}

int cuDeviceGetUuid(cs_cu_uuid *uuid, int device) {
    return dispatch_cuDeviceGetUuid(uuid, device);
}

int cuDevicePrimaryCtxRelease(int device) {
    return dispatch_cuDevicePrimaryCtxRelease(device);
}

int cuDevicePrimaryCtxReset(int device) {
    return dispatch_cuDevicePrimaryCtxReset(device);
}

int cuEventElapsedTime(float *ms, void *start, void *end) {
    return dispatch_cuEventElapsedTime(ms, start, end);
}

int cuIpcOpenMemHandle(cs_cu_pointer *address, cs_cu_ipc_handle handle, unsigned flags) {
    return dispatch_cuIpcOpenMemHandle(address, handle, flags);
}

/* The name of the call that has the parameters which `name` had in that version of CUDA. */
static const char *name_at_version(const char *name, int version) {
    static const struct {
        const char *name;
        int since;
        const char *versioned;
    } newest_first[] = {{"cuCtxCreate", 12050, "cuCtxCreate_v4"},
                        {"cuCtxCreate", 11040, "cuCtxCreate_v3"},
                        {"cuCtxGetDevice", 13000, "cuCtxGetDevice_v2"},
                        {"cuCtxSynchronize", 13000, "cuCtxSynchronize_v2"},
                        {"cuMemcpyBatchAsync", 13000, "cuMemcpyBatchAsync_v2"},
                        {"cuGetProcAddress", 12000, "cuGetProcAddress_v2"}};
    for (size_t i = 0; i < CS_COUNT(newest_first); i++) {
        if (strcmp(name, newest_first[i].name) == 0 && version >= newest_first[i].since) {
            return newest_first[i].versioned;
        }
    }
    return name;
}

static const entry *find_entry(const char *name, int version) {
    const char *wanted = name_at_version(name, version);
    for (const entry *call = entries; call < entries + CALL_COUNT; call++) {
        if (strcmp(wanted, call->name) == 0) {
            return call;
        }
    }
    return NULL;
}

static void give_export(const entry *call, uint64_t flags, void **function) {
    enum { PER_THREAD_DEFAULT_STREAM = 2 };
    bool per_thread = flags == PER_THREAD_DEFAULT_STREAM && call->per_thread.symbol != NULL;
    const variant *given = per_thread ? &call->per_thread : &call->plain;
    memcpy((void *)function, (const void *)&given->exported, sizeof *function);
}

int sim_cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    return sim_cuGetProcAddress_v2(name, function, version, flags, NULL);
}

int sim_cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                            int *found) {
    enum { FOUND, SYMBOL_NOT_FOUND };
    int newest = 0;
    SIM_TRY(sim_cuDriverGetVersion(&newest));
    SIM_REQUIRE(name != NULL && function != NULL && version <= newest && flags <= 2);
    const entry *call = find_entry(name, version);
    *function = NULL;
    if (call != NULL) {
        give_export(call, flags, function);
    }
    if (found != NULL) {
        *found = call != NULL ? FOUND : SYMBOL_NOT_FOUND;
    }
    return SIM_OK;
}

/* In front, the driver behind has answered a lookup. A call that the settings change must still
 * come here. Every other one goes straight to that driver, at its full speed. */
static int redirect_if_changed(const char *name, void **function, int version, uint64_t flags) {
    const entry *call = in_front && *function != NULL ? find_entry(name, version) : NULL;
    os_lock();
    if (call != NULL && call->plain.behind != NULL &&
        (call < entries + ADJUSTED_COUNT || call->fault != SIM_OK ||
         sim_failure_covers(call->name))) {
        give_export(call, flags, function);
    }
    os_unlock();
    return SIM_OK;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    SIM_TRY(dispatch_cuGetProcAddress(name, function, version, flags));
    return redirect_if_changed(name, function, version, flags);
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *found) {
    SIM_TRY(dispatch_cuGetProcAddress_v2(name, function, version, flags, found));
    return redirect_if_changed(name, function, version, flags);
}

bool cuda_sim_count(cuda_sim_counts *counts) {
    lock_configured();
    *counts = sim.counts;
    os_unlock();
    return !in_front;
}

uint64_t cuda_sim_calls(const char *call) {
    if (!sim_is_call(call)) {
        sim_die("cannot count \"%s\"; give an exported call or *", call);
    }
    uint64_t calls = 0;
    lock_configured();
    for (size_t i = 0; i < CALL_COUNT; i++) {
        calls += sim_names_call(call, entries[i].name) ? entries[i].calls : 0;
    }
    os_unlock();
    return calls;
}

uint64_t cuda_sim_turns(void) {
    lock_configured();
    uint64_t turns = sim.turns;
    os_unlock();
    return turns;
}

void cuda_sim_fail(const char *call, int code, uint64_t after, uint64_t times) {
    lock_configured();
    sim_failure_add(call, code, after, times);
    os_unlock();
}

uint64_t cuda_sim_stop_failing(void) {
    lock_configured();
    uint64_t failed = sim_failures_clear();
    os_unlock();
    return failed;
}

void cuda_sim_raise_sticky(int code) {
    if (code <= 0) {
        sim_die("%d is not an error, and a sticky one cannot be cleared", code);
    }
    lock_configured();
    sim.sticky = code;
    sim_announce_progress();
    os_unlock();
}
