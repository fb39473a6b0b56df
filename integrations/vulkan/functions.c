#include "functions.h"

#include "graphics/failure.h"

#include <string.h>

static cushare_status check_loaded(const char *missing) {
    return missing ? cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                                 "Vulkan has no %s here; make the instance with apiVersion 1.1 "
                                 "or later",
                                 missing)
                   : CUSHARE_OK;
}

#define LOAD(name, load, owner)                                                                    \
    vk->name = (PFN_vk##name)load(owner, "vk" #name);                                              \
    missing = vk->name ? missing : "vk" #name;
#define LOAD_FROM_INSTANCE(name) LOAD(name, device->get_proc_address, device->instance)
#define LOAD_FROM_DEVICE(name) LOAD(name, vk->GetDeviceProcAddr, device->device)

cushare_status cs_vk_load_instance(const cushare_vulkan_device *device, cs_vk *vk) {
    CS_GFX_NEED(device);
    CS_GFX_TRY(cs_gfx_copy_options(&vk->objects, sizeof vk->objects, device));
    device = &vk->objects;
    CS_GFX_NEED(device->get_proc_address);
    CS_GFX_NEED(device->instance);
    if (device->reserved) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT, "device->reserved must be 0");
    }
    const char *missing = NULL;
    CS_VK_INSTANCE_FUNCTIONS(LOAD_FROM_INSTANCE)
    return check_loaded(missing);
}

cushare_status cs_vk_load_device(const cushare_vulkan_device *device, cs_vk *vk) {
    CS_GFX_TRY(cs_vk_load_instance(device, vk));
    device = &vk->objects;
    CS_GFX_NEED(device->physical_device);
    CS_GFX_NEED(device->device);
    CS_GFX_NEED(device->queue);
    const char *missing = NULL;
    CS_VK_DEVICE_FUNCTIONS(LOAD_FROM_DEVICE)
    vk->GetMemoryHostPointerPropertiesEXT =
        (PFN_vkGetMemoryHostPointerPropertiesEXT)vk->GetDeviceProcAddr(
            device->device, "vkGetMemoryHostPointerPropertiesEXT");
    vk->imports_handles = vk->GetDeviceProcAddr(device->device, CS_VK_HANDLE_FUNCTION) != NULL;
    return check_loaded(missing);
}

cushare_status cs_vk_check(VkResult result, const char *call) {
    switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE:
        return CUSHARE_OK;
    case VK_TIMEOUT:
        return cs_gfx_fail(CUSHARE_TIMEOUT, "the Vulkan queue has not finished its work");
    case VK_ERROR_DEVICE_LOST:
        return cs_gfx_fail(CUSHARE_NO_DEVICE,
                           "%s: the Vulkan device is lost; close this, and make a new device",
                           call);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return cs_gfx_fail(CUSHARE_OUT_OF_MEMORY, "%s ran out of memory", call);
    case VK_ERROR_INVALID_EXTERNAL_HANDLE:
        return cs_gfx_fail(CUSHARE_NOT_SHAREABLE,
                           "%s refused the memory (VK_ERROR_INVALID_EXTERNAL_HANDLE)", call);
    default:
        return cs_gfx_fail(CUSHARE_SYSTEM, "%s failed with VkResult %d", call, (int)result);
    }
}

VkPhysicalDeviceProperties cs_vk_identify(const cs_vk *vk, VkPhysicalDevice device, uint8_t *uuid) {
    VkPhysicalDeviceIDProperties id = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &id};
    vk->GetPhysicalDeviceProperties2(device, &all);
    memcpy(uuid, id.deviceUUID, sizeof id.deviceUUID);
    return all.properties;
}
