#include "runtime/settings.h"
#include "base/options.h"
#include "base/text.h"
#include "base/transports.h"
#include "wire/message.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cushare_status read_process_id(uint64_t *id) {
    static uint64_t process_id;
    static uint32_t made_in_epoch;
    uint64_t fresh;
    CS_TRY(cs_random(&fresh, sizeof fresh));
    uint32_t epoch = cs_os_fork_epoch();
    cs_os_global_lock();
    if (process_id == 0 || made_in_epoch != epoch) {
        process_id = fresh | 1;
        made_in_epoch = epoch;
    }
    *id = process_id;
    cs_os_global_unlock();
    return CUSHARE_OK;
}

static void log_to_stderr(void *user, cushare_log_level level, const char *line) {
    (void)user;
    (void)fprintf(stderr, "%s cushare[%d]: %s%s\n", cs_time_text(cs_unix_ms()).text,
                  (int)uv_os_getpid(), level == CUSHARE_LOG_WARNING ? "warning: " : "", line);
}

static void choose_log(cs_settings *settings, const cushare_context_options *options) {
    char level[16] = "";
    bool asked = cs_os_environment("CUSHARE_LOG", level, sizeof level) && strcmp(level, "0") != 0 &&
                 strcmp(level, "off") != 0;
    if (!asked && !options->log) {
        return;
    }
    settings->log = options->log ? options->log : log_to_stderr;
    settings->log_user = options->log_user;
    settings->log_level = strcmp(level, "debug") == 0                      ? CUSHARE_LOG_DEBUG
                          : strcmp(level, "warning") == 0 && !options->log ? CUSHARE_LOG_WARNING
                                                                           : CUSHARE_LOG_INFO;
}

static cushare_status copy_setting(const char *option, const char *variable, char **copy) {
    char value[CS_PATH_BYTES];
    if (!option || !option[0]) {
        option = cs_os_environment(variable, value, sizeof value) ? value : NULL;
    }
    *copy = option ? cs_text_duplicate(option) : NULL;
    return option && !*copy ? cs_fail_memory() : CUSHARE_OK;
}

/* So that it survives a change of folder, and means the same to a keeper. */
static cushare_status resolve(const char **directory) {
    const char *given = *directory;
    char path[CS_PATH_BYTES];
    CS_TRY(cs_os_directory_resolve(given, path));
    *directory = cs_text_duplicate(path);
    free((char *)given);
    return *directory ? CUSHARE_OK : cs_fail_memory();
}

#define LONGEST_USER_NAME 512

static cushare_status find_user(const char *entry, size_t length, char id[CS_USER_ID_BYTES]) {
    char name[LONGEST_USER_NAME];
    for (; length > 0 && entry[0] == ' '; length--) {
        entry++;
    }
    while (length > 0 && entry[length - 1] == ' ') {
        length--;
    }
    if (length == 0 || length >= sizeof name || entry[0] == '*') {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "give user names or ids with commas between them, or \"*\" alone");
    }
    memcpy(name, entry, length);
    name[length] = '\0';
    return cs_os_user_find(name, id);
}

/* Puts ids in the place of names, so that no connection waits for a look-up, and so that the list
 * means the same to a keeper. */
static cushare_status resolve_users(const char **users) {
    const char *given = *users;
    if (!given || strcmp(given, "*") == 0) {
        return CUSHARE_OK;
    }
    size_t size = CS_USER_ID_BYTES;
    for (const char *next = given; *next; next++) {
        size += *next == ',' ? CS_USER_ID_BYTES : 0;
    }
    char *ids = calloc(1, size);
    if (!ids) {
        return cs_fail_memory();
    }
    *users = ids;
    cushare_status status = CUSHARE_OK;
    for (const char *entry = given; entry && status == CUSHARE_OK;) {
        char id[CS_USER_ID_BYTES] = "";
        size_t length = strcspn(entry, ",");
        status = find_user(entry, length, id);
        cs_append(ids, size, "%s%s", ids[0] ? "," : "", id);
        entry = entry[length] ? entry + length + 1 : NULL;
    }
    if (status != CUSHARE_OK) {
        cs_set_error("the allowed users (CUSHARE_ALLOW_USERS) \"%.200s\": %s", given,
                     cushare_last_error());
    }
    free((char *)given);
    return status;
}

static cushare_status choose_namespace(cs_settings *settings,
                                       const cushare_context_options *options) {
    char *text = NULL;
    CS_TRY(copy_setting(options->allowed_users, "CUSHARE_ALLOW_USERS", &text));
    settings->name_space.allowed_users = text;
    CS_TRY(copy_setting(options->directory, "CUSHARE_DIR", &text));
    settings->name_space.directory = text;
    if (settings->name_space.allowed_users && !settings->name_space.directory) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "other users are allowed, but can only be met in a directory; set the "
                       "option `directory` or CUSHARE_DIR too");
    }
    CS_TRY(resolve_users(&settings->name_space.allowed_users));
    CS_TRY(cs_os_namespace_check(&settings->name_space));
    return text ? resolve(&settings->name_space.directory) : CUSHARE_OK;
}

static cushare_status choose_transports(cs_settings *settings, uint32_t option) {
    char list[CS_PATH_BYTES];
    settings->transports = CS_ALL_TRANSPORTS;
    if (cs_os_environment("CUSHARE_TRANSPORT", list, sizeof list) &&
        cushare_transports_parse(list, &settings->transports) != CUSHARE_OK) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "CUSHARE_TRANSPORT: %s", cushare_last_error());
    }
    return cs_transports_narrow(&settings->transports, option);
}

static cushare_status choose_importer(cushare_importer *importer, const cushare_importer *given) {
    CS_TRY(cs_options_read(importer, sizeof *importer, given, "cushare_importer"));
    if (given && !(importer->import && importer->read && importer->write && importer->retire)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "an importer needs all four of its functions");
    }
    return CUSHARE_OK;
}

static cushare_status open_importers_gpu(const cushare_importer *importer, cs_device *device) {
    cs_uuid uuid;
    memcpy(uuid.bytes, importer->device_uuid, sizeof uuid.bytes);
    CS_TRY(cs_driver_start());
    int ordinal = cs_device_find(&uuid);
    return ordinal < 0 ? cs_fail(CUSHARE_NO_DEVICE, "CUDA does not see the GPU that was asked for")
                       : cs_device_open(device, NULL, ordinal);
}

static cushare_status choose_best_location(cs_settings *settings, cs_device *device) {
    const uint32_t on_host = CUSHARE_TRANSPORT_HOST | CUSHARE_TRANSPORT_STAGED;
    if (settings->transports == CUSHARE_TRANSPORT_HOST) {
        cs_set_error("only the transport `host` is allowed");
    } else {
        cushare_status status = settings->importer.import
                                    ? open_importers_gpu(&settings->importer, device)
                                    : cs_device_open_best(device);
        if (status == CUSHARE_OK || !(settings->transports & on_host)) {
            return status;
        }
    }
    cs_text_copy(settings->host_reason, sizeof settings->host_reason, cushare_last_error());
    return CUSHARE_OK;
}

static cushare_status choose_location(cs_settings *settings, cs_device *device,
                                      const cushare_context_options *options) {
    bool wants_device = options->location == CUSHARE_LOCATION_DEVICE;
    if (!wants_device && options->location != CUSHARE_LOCATION_AUTO &&
        options->location != CUSHARE_LOCATION_HOST) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "location is %d; use a CUSHARE_LOCATION_ constant",
                       (int)options->location);
    }
    if (options->location == CUSHARE_LOCATION_HOST) {
        return options->cuda_context
                   ? cs_fail(CUSHARE_INVALID_ARGUMENT, "a host context takes no cuda_context; "
                                                       "set location to CUSHARE_LOCATION_DEVICE")
                   : CUSHARE_OK;
    }
    if (wants_device || options->cuda_context) {
        return cs_device_open(device, options->cuda_context, options->device);
    }
    if (options->device != 0) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "device is set but would be ignored; set location to CUSHARE_LOCATION_DEVICE");
    }
    return choose_best_location(settings, device);
}

cushare_status cs_settings_read(const cushare_context_options *given, cs_settings *settings,
                                cs_device *device) {
    cushare_context_options options;
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_context_options"));
    if (options.reserved != 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "cushare_context_options.reserved must be 0");
    }
    choose_log(settings, &options);
    cs_os_program_name(settings->program, sizeof settings->program);
    CS_TRY(cs_message_check_json());
    CS_TRY(read_process_id(&settings->process_id));
    CS_TRY(choose_transports(settings, options.transports));
    CS_TRY(choose_namespace(settings, &options));
    CS_TRY(copy_setting(options.tools_dir, "CUSHARE_TOOLS_DIR", &settings->tools_dir));
    CS_TRY(choose_importer(&settings->importer, options.importer));
    CS_TRY(choose_location(settings, device, &options));
    settings->max_pinned_bytes = options.max_pinned_bytes;
    if (settings->max_pinned_bytes == 0 && device->cuda_context) {
        uint64_t memory = uv_get_total_memory();
        settings->max_pinned_bytes = memory ? memory / 2 : CUSHARE_MAX_BYTES;
    }
    return CUSHARE_OK;
}

void cs_settings_free(cs_settings *settings) {
    free((char *)settings->name_space.directory);
    free((char *)settings->name_space.allowed_users);
    free(settings->tools_dir);
}
