/* What a context takes from its options and the environment. It never changes afterwards. */
#ifndef CS_SETTINGS_H
#define CS_SETTINGS_H

#include "base/report.h"
#include "cuda/device.h"
#include "platform.h"

typedef struct cs_settings {
    uint32_t transports;
    uint64_t process_id; /* random, unlike a PID, which repeats between containers */
    uint64_t max_pinned_bytes;
    cs_os_namespace name_space;
    char *tools_dir;
    char program[CS_PROGRAM_BYTES]; /* what peers are told that this process is */
    char host_reason[512];          /* why no GPU was chosen */
    cushare_log_callback log;
    void *log_user;
    cushare_log_level log_level;
    cushare_importer importer; /* its functions are NULL if there is none */
} cs_settings;

/* Fills zeroed settings, and opens the device that they choose. Free both, also after a failure. */
cushare_status cs_settings_read(const cushare_context_options *given, cs_settings *settings,
                                cs_device *device);
void cs_settings_free(cs_settings *settings);

#endif
