/* Helps the application to choose and make its device. */
#include "functions.h"
#include "graphics/failure.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEVICES = 64, VENDOR_NVIDIA = 0x10de };

/* A trial with the writer shows its importer where the memory is, which is all that is wanted. */
static cushare_status note_uuid(void *user, const cushare_segment *segment, void **imported) {
    (void)imported;
    memcpy(user, segment->device_uuid, VK_UUID_SIZE);
    return cs_gfx_fail(CUSHARE_NOT_SHAREABLE, "Vulkan has no device yet");
}

static cushare_status never_read(void *user, void *imported, uint64_t offset, void *bytes,
                                 size_t count) {
    (void)user, (void)imported, (void)offset, (void)bytes, (void)count;
    return CUSHARE_INVALID_STATE;
}

static cushare_status never_write(void *user, void *imported, uint64_t offset, const void *bytes,
                                  size_t count) {
    (void)user, (void)imported, (void)offset, (void)bytes, (void)count;
    return CUSHARE_INVALID_STATE;
}

static void never_retire(void *user, void *imported) {
    (void)user, (void)imported;
}

/* Leaves `uuid` as it is if the writer shares no device memory. */
static cushare_status find_writers_gpu(const cushare_context_options *given, const char *name,
                                       int64_t timeout_ms, void *uuid) {
    cushare_importer importer = {sizeof importer, uuid,        {0},         note_uuid,
                                 never_read,      never_write, never_retire};
    cushare_context_options options;
    CS_GFX_TRY(cs_gfx_copy_options(&options, sizeof options, given));
    options.location = CUSHARE_LOCATION_HOST;
    options.importer = &importer;
    cushare_context *context = NULL;
    cushare_connection connection = {sizeof connection};
    cs_gfx_result result;
    CS_GFX_TRY(cushare_context_create(&options, &context));
    cs_gfx_result_keep(&result, cushare_probe_channel(context, name, timeout_ms, &connection));
    cushare_context_close(context);
    return result.status == CUSHARE_NO_TRANSPORT ? CUSHARE_OK : cs_gfx_result_raise(&result);
}

/* 0 for a device that is too old. */
static int rank(const cs_vk *vk, VkPhysicalDevice device, const uint8_t *wanted) {
    static const uint8_t none[VK_UUID_SIZE] = {0};
    uint8_t uuid[VK_UUID_SIZE] = {0};
    VkPhysicalDeviceProperties properties = cs_vk_identify(vk, device, uuid);
    if (properties.apiVersion < VK_API_VERSION_1_1) {
        return 0;
    }
    bool is_wanted =
        memcmp(wanted, none, sizeof none) != 0 && memcmp(wanted, uuid, sizeof uuid) == 0;
    return 1 + (properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) +
           2 * (properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) +
           4 * (properties.vendorID == VENDOR_NVIDIA) + 8 * is_wanted;
}

cushare_status cushare_vulkan_find_device(cushare_vulkan_device *device, const char *name,
                                          int64_t timeout_ms) {
    cs_vk vk;
    uint8_t wanted[VK_UUID_SIZE] = {0};
    VkPhysicalDevice all[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    CS_GFX_NEED_STRUCT(device);
    CS_GFX_TRY(cs_vk_load_instance(device, &vk));
    CS_GFX_TRY(name ? find_writers_gpu(device->context, name, timeout_ms, wanted) : CUSHARE_OK);
    if (vk.EnumeratePhysicalDevices(device->instance, &count, all) < 0) {
        count = 0;
    }
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        int ranked = rank(&vk, all[i], wanted);
        if (ranked > best) {
            best = ranked;
            device->physical_device = all[i];
        }
    }
    return best > 0 ? CUSHARE_OK
                    : cs_gfx_fail(CUSHARE_NO_DEVICE,
                                  "no device has Vulkan 1.1; install your GPU's Vulkan driver");
}

cushare_status cushare_vulkan_get_extensions(const cushare_vulkan_device *device,
                                             const char *names[CUSHARE_VULKAN_MAX_EXTENSIONS],
                                             uint32_t *count) {
    static const char *const useful[] = {CS_VK_HANDLE_EXTENSION,
                                         VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME};
    cs_vk vk;
    uint32_t offered = 0;
    CS_GFX_NEED(names);
    CS_GFX_NEED(count);
    *count = 0;
    CS_GFX_TRY(cs_vk_load_instance(device, &vk));
    VkPhysicalDevice physical_device = vk.objects.physical_device;
    CS_GFX_NEED(physical_device);
    CS_GFX_TRY(
        CS_VK_CALL(&vk, EnumerateDeviceExtensionProperties, physical_device, NULL, &offered, NULL));
    VkExtensionProperties *all = calloc((size_t)offered + 1, sizeof *all);
    if (!all) {
        return cs_gfx_fail_memory();
    }
    cushare_status status =
        CS_VK_CALL(&vk, EnumerateDeviceExtensionProperties, physical_device, NULL, &offered, all);
    for (size_t i = 0; i < sizeof useful / sizeof *useful; i++) {
        for (uint32_t j = 0; j < offered; j++) {
            if (strcmp(all[j].extensionName, useful[i]) == 0) {
                names[(*count)++] = useful[i];
                break;
            }
        }
    }
    free(all);
    return status;
}
