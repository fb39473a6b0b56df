/* A simulated GPU's memory is host memory, so an import of its handle becomes one of a pointer. */
#include "pretend.h"

#include "graphics/tests/api.h"
#include "graphics/tests/pretence.h"

#include <string.h>
#include <unistd.h>

#define HOST_POINTER VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

static struct {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    PFN_vkGetDeviceProcAddr GetDeviceProcAddr;
    PFN_vkGetPhysicalDeviceProperties2 GetPhysicalDeviceProperties2;
    PFN_vkGetPhysicalDeviceExternalBufferProperties GetPhysicalDeviceExternalBufferProperties;
    PFN_vkCreateBuffer CreateBuffer;
    PFN_vkAllocateMemory AllocateMemory;
    PFN_vkFreeMemory FreeMemory;
    PFN_vkWaitForFences WaitForFences;
} real;

static void GetPhysicalDeviceProperties2(VkPhysicalDevice device,
                                         VkPhysicalDeviceProperties2 *all) {
    real.GetPhysicalDeviceProperties2(device, all);
    VkPhysicalDeviceIDProperties *id = all->pNext;
    if (pretend.is_cuda_gpu && id && id->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES) {
        memcpy(id->deviceUUID, simulated_uuid, sizeof id->deviceUUID);
    }
    VkPhysicalDeviceMaintenance4PropertiesKHR *limits = all->pNext;
    if (pretend.max_buffer_bytes && limits &&
        limits->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR) {
        limits->maxBufferSize = pretend.max_buffer_bytes;
    }
}

static void
GetPhysicalDeviceExternalBufferProperties(VkPhysicalDevice device,
                                          const VkPhysicalDeviceExternalBufferInfo *given,
                                          VkExternalBufferProperties *found) {
    VkPhysicalDeviceExternalBufferInfo info = *given;
    info.handleType = pretend.is_cuda_gpu ? HOST_POINTER : info.handleType;
    real.GetPhysicalDeviceExternalBufferProperties(device, &info, found);
    VkExternalMemoryFeatureFlags *features =
        &found->externalMemoryProperties.externalMemoryFeatures;
    if (pretend.imports_nothing) {
        *features = 0;
    } else if (pretend.imports_only_dedicated) {
        *features |= VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT;
    }
}

static VkResult CreateBuffer(VkDevice device, const VkBufferCreateInfo *given,
                             const VkAllocationCallbacks *allocator, VkBuffer *buffer) {
    VkExternalMemoryBufferCreateInfo host = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                             NULL, HOST_POINTER};
    VkBufferCreateInfo info = *given;
    REQUIRE(!pretend.max_buffer_bytes || info.size <= pretend.max_buffer_bytes);
    info.pNext = pretend.is_cuda_gpu && info.pNext ? &host : info.pNext;
    return real.CreateBuffer(device, &info, allocator, buffer);
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *given,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    const VkImportMemoryFdInfoKHR *handle = given->pNext;
    if (!pretend.is_cuda_gpu || !handle ||
        handle->sType != VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR) {
        return real.AllocateMemory(device, given, allocator, memory);
    }
    if (pretend.refuses) {
        return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    }
    VkImportMemoryHostPointerInfoEXT host = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
                                             NULL, HOST_POINTER,
                                             pretence_import(1, handle->fd, given->allocationSize)};
    VkMemoryAllocateInfo info = *given;
    info.pNext = &host;
    VkResult result = real.AllocateMemory(device, &info, allocator, memory);
    pretence_rekey(1, (uint64_t)*memory);
    return result;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory,
                       const VkAllocationCallbacks *allocator) {
    /* First, since another thread's import may get this handle as soon as it is free. */
    pretence_free((uint64_t)memory);
    real.FreeMemory(device, memory, allocator);
}

static VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                              uint64_t timeout_ns) {
    VkResult result = real.WaitForFences(device, count, fences, all, timeout_ns);
    if (result == VK_SUCCESS && pretend.is_busy) {
        usleep(1000);
        return VK_TIMEOUT;
    }
    return result == VK_SUCCESS && pretend.is_lost ? VK_ERROR_DEVICE_LOST : result;
}

#define WRAP(function)                                                                             \
    if (strcmp(name, "vk" #function) == 0) {                                                       \
        real.function = real.function ? real.function : (PFN_vk##function)found;                   \
        return (PFN_vkVoidFunction)function;                                                       \
    }

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    PFN_vkVoidFunction found = real.GetDeviceProcAddr(device, name);
    WRAP(CreateBuffer)
    WRAP(AllocateMemory)
    WRAP(FreeMemory)
    WRAP(WaitForFences)
    if (pretend.is_cuda_gpu && strcmp(name, "vkGetMemoryFdKHR") == 0) {
        return (PFN_vkVoidFunction)AllocateMemory; /* only its presence matters */
    }
    return pretend.lacks_host_import && strstr(name, "HostPointer") ? NULL : found;
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkVoidFunction found = real.GetInstanceProcAddr(instance, name);
    WRAP(GetDeviceProcAddr)
    WRAP(GetPhysicalDeviceProperties2)
    WRAP(GetPhysicalDeviceExternalBufferProperties)
    return found;
}

PFN_vkGetInstanceProcAddr pretend_in_front_of(PFN_vkGetInstanceProcAddr loader) {
    real.GetInstanceProcAddr = loader;
    return GetInstanceProcAddr;
}
