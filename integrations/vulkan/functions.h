/* The Vulkan functions that are used, loaded through the application's vkGetInstanceProcAddr. */
#ifndef CS_VK_FUNCTIONS_H
#define CS_VK_FUNCTIONS_H

#include <cushare/vulkan.h>
#include <stdbool.h>

#ifdef _WIN32
#define CS_VK_HANDLE_EXTENSION "VK_KHR_external_memory_win32"
#define CS_VK_HANDLE_FUNCTION "vkGetMemoryWin32HandleKHR"
#define CS_VK_HANDLE_TYPE VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_WIN32_BIT
#else
#define CS_VK_HANDLE_EXTENSION "VK_KHR_external_memory_fd"
#define CS_VK_HANDLE_FUNCTION "vkGetMemoryFdKHR"
#define CS_VK_HANDLE_TYPE VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
#endif

/* clang-format off */
#define CS_VK_INSTANCE_FUNCTIONS(X)                                                                \
    X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(GetDeviceProcAddr)         \
    X(GetPhysicalDeviceFormatProperties) X(GetPhysicalDeviceMemoryProperties)                      \
    X(GetPhysicalDeviceExternalBufferProperties) X(GetPhysicalDeviceProperties2)

#define CS_VK_DEVICE_FUNCTIONS(X)                                                                  \
    X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory)          \
    X(CmdCopyBuffer) X(CmdCopyBufferToImage) X(CmdCopyImageToBuffer) X(CmdPipelineBarrier)         \
    X(CreateBuffer) X(CreateCommandPool) X(CreateFence) X(DestroyBuffer) X(DestroyCommandPool)     \
    X(DestroyFence) X(EndCommandBuffer) X(FreeMemory) X(GetBufferMemoryRequirements) X(MapMemory)  \
    X(QueueSubmit) X(ResetCommandPool) X(ResetFences) X(WaitForFences)
/* clang-format on */

#define CS_VK_DECLARE(name) PFN_vk##name name;

typedef struct cs_vk {
    cushare_vulkan_device objects;
    CS_VK_INSTANCE_FUNCTIONS(CS_VK_DECLARE)
    CS_VK_DEVICE_FUNCTIONS(CS_VK_DECLARE)
    /* These two tell which extensions were enabled. */
    PFN_vkGetMemoryHostPointerPropertiesEXT GetMemoryHostPointerPropertiesEXT;
    bool imports_handles;
} cs_vk;

/* These check the application's struct. The second loads the instance's functions too. */
cushare_status cs_vk_load_instance(const cushare_vulkan_device *device, cs_vk *vk);
cushare_status cs_vk_load_device(const cushare_vulkan_device *device, cs_vk *vk);

/* Turns the result of `call` into a status and a last error. */
cushare_status cs_vk_check(VkResult result, const char *call);

#define CS_VK_CALL(vk, name, ...) cs_vk_check((vk)->name(__VA_ARGS__), "vk" #name)

/* `uuid` has 16 bytes. */
VkPhysicalDeviceProperties cs_vk_identify(const cs_vk *vk, VkPhysicalDevice device, uint8_t *uuid);

#endif
