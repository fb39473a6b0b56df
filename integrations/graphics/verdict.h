/* What cushare-probe-vulkan and cushare-probe-opengl share. Each becomes a writer that may use only
 * device memory, so its first frame has been imported and checked in both directions. */
#ifndef CS_GFX_VERDICT_H
#define CS_GFX_VERDICT_H

#include <cjson/cJSON.h>
#include <cushare/cushare.h>
#include <stdio.h>
#include <uv.h>

typedef struct cs_gfx_trial {
    char name[64];
    cushare_context_options context;
    cushare_writer_options writer;
    cushare_image image;
} cs_gfx_trial;

static inline cs_gfx_trial cs_gfx_make_trial(void) {
    cs_gfx_trial trial = {.context = {.struct_size = sizeof trial.context},
                          .writer = {.struct_size = sizeof trial.writer,
                                     .slots = 2,
                                     .transports = CUSHARE_TRANSPORT_VMM},
                          .image = {CUSHARE_PIXEL_RGBA, 16, 16}};
    snprintf(trial.name, sizeof trial.name, "cushare-probe-%d-%llu", (int)uv_os_getpid(),
             (unsigned long long)cushare_now_ns());
    return trial;
}

/* `device` is empty if the API has none. Returns the exit code. */
static inline int cs_gfx_print_verdict(const char *device, cushare_status status) {
    cJSON *verdict = cJSON_CreateObject();
    cJSON_AddBoolToObject(verdict, "has_loader", status != CUSHARE_NOT_FOUND);
    cJSON_AddStringToObject(verdict, "device", device);
    cJSON_AddBoolToObject(verdict, "device_memory", status == CUSHARE_OK);
    cJSON_AddStringToObject(verdict, "reason", status == CUSHARE_OK ? "" : cushare_last_error());
    char *text = cJSON_PrintUnformatted(verdict);
    int is_printed = text && puts(text) >= 0 && fflush(stdout) == 0;
    cJSON_free(text);
    cJSON_Delete(verdict);
    return is_printed ? 0 : 1;
}

#endif
