#include "headless.h"

#include <string.h>
#include <uv.h>

#ifdef _WIN32
#define LOADER "vulkan-1.dll"
#else
#define LOADER "libvulkan.so.1"
#endif

#define VK(name) ((PFN_vk##name)device->get_proc_address(device->instance, "vk" #name))

enum { MAX_FAMILIES = 16, WRITER_TIMEOUT_MS = 30000 };

static cushare_status fail(cushare_status status, const char *text) {
    cushare_set_last_error(text);
    return status;
}

cushare_status cs_vk_open_loader(PFN_vkGetInstanceProcAddr *get_proc_address) {
    static uv_lib_t loader;
    void *found = NULL;
    if (uv_dlopen(LOADER, &loader) != 0 ||
        uv_dlsym(&loader, "vkGetInstanceProcAddr", &found) != 0) {
        return fail(CUSHARE_NOT_FOUND, "there is no " LOADER);
    }
    memcpy(get_proc_address, &found, sizeof found);
    return CUSHARE_OK;
}

static cushare_status create_device(cushare_vulkan_device *device) {
    VkQueueFamilyProperties families[MAX_FAMILIES];
    uint32_t family_count = MAX_FAMILIES;
    VK(GetPhysicalDeviceQueueFamilyProperties)(device->physical_device, &family_count, families);
    for (uint32_t i = family_count; i-- > 0;) {
        if (families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) {
            device->queue_family = i;
        }
    }
    const char *extensions[CUSHARE_VULKAN_MAX_EXTENSIONS];
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = device->queue_family, .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue, .ppEnabledExtensionNames = extensions};
    cushare_status status =
        cushare_vulkan_get_extensions(device, extensions, &info.enabledExtensionCount);
    if (status != CUSHARE_OK) {
        return status;
    }
    if (VK(CreateDevice)(device->physical_device, &info, NULL, &device->device) != VK_SUCCESS) {
        return fail(CUSHARE_NO_DEVICE, "vkCreateDevice failed");
    }
    VK(GetDeviceQueue)(device->device, device->queue_family, 0, &device->queue);
    return CUSHARE_OK;
}

cushare_status cs_vk_open_headless(cushare_vulkan_device *device, const char *channel,
                                   char name[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE]) {
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    if (VK(CreateInstance)(&info, NULL, &device->instance) != VK_SUCCESS) {
        return fail(CUSHARE_NO_DEVICE, "Vulkan has no driver; install your GPU's");
    }
    cushare_status status = cushare_vulkan_find_device(device, channel, WRITER_TIMEOUT_MS);
    if (status != CUSHARE_OK) {
        return status;
    }
    VkPhysicalDeviceProperties properties;
    VK(GetPhysicalDeviceProperties)(device->physical_device, &properties);
    memcpy(name, properties.deviceName, sizeof properties.deviceName);
    return create_device(device);
}
