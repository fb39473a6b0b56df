#include "buffer.h"

#include "graphics/handle.h"

#include <inttypes.h>
#include <stdlib.h>

#ifdef _WIN32
#include <windows.h>
/* It needs the header above. */
#include <vulkan/vulkan_win32.h>
#endif

#define HOST_POINTER VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
#define COHERENT (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define USAGE                                                                                      \
    (VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |                         \
     VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_VERTEX_BUFFER_BIT |                      \
     VK_BUFFER_USAGE_INDEX_BUFFER_BIT)

struct cs_vk_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    VkMemoryRequirements needs;
    bool is_external;
};

/* A driver that does not know the limit skips its struct, and leaves it 0. */
static cushare_status check_size(const cs_vk *vk, uint64_t bytes, cushare_status failure) {
    VkPhysicalDeviceMaintenance4PropertiesKHR limits = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &limits};
    vk->GetPhysicalDeviceProperties2(vk->objects.physical_device, &all);
    if (limits.maxBufferSize == 0 || bytes <= limits.maxBufferSize) {
        return CUSHARE_OK;
    }
    return cs_gfx_fail(failure,
                       "%" PRIu64 " bytes exceed this Vulkan device's maxBufferSize, %" PRIu64
                       "; use smaller frames or fewer slots",
                       bytes, (uint64_t)limits.maxBufferSize);
}

static cushare_status check_importable(const cs_vk *vk,
                                       VkExternalMemoryHandleTypeFlagBits handle_type) {
    VkPhysicalDeviceExternalBufferInfo wanted = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO, .usage = USAGE,
        .handleType = handle_type};
    VkExternalBufferProperties found = {VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
    vk->GetPhysicalDeviceExternalBufferProperties(vk->objects.physical_device, &wanted, &found);
    VkExternalMemoryFeatureFlags features = found.externalMemoryProperties.externalMemoryFeatures;
    if (!(features & VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT)) {
        return cs_gfx_fail(
            CUSHARE_NOT_SHAREABLE,
            "this Vulkan device cannot import such memory as a buffer; update its driver");
    }
    /* A dedicated import must match a dedicated export, which only Vulkan can make. */
    if (features & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) {
        return cs_gfx_fail(
            CUSHARE_NOT_SHAREABLE,
            "this Vulkan device imports only dedicated allocations; update its driver");
    }
    return CUSHARE_OK;
}

static cushare_status create(const cs_vk *vk, uint64_t bytes,
                             VkExternalMemoryHandleTypeFlagBits handle_type,
                             cs_vk_buffer **buffer) {
    *buffer = NULL;
    CS_GFX_TRY(handle_type ? check_importable(vk, handle_type) : CUSHARE_OK);
    CS_GFX_TRY(check_size(vk, bytes, handle_type ? CUSHARE_NOT_SHAREABLE : CUSHARE_TOO_LARGE));
    cs_vk_buffer *self = calloc(1, sizeof *self);
    *buffer = self;
    if (!self) {
        return cs_gfx_fail_memory();
    }
    VkExternalMemoryBufferCreateInfo external = {
        VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, NULL, handle_type};
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, handle_type ? &external : NULL,
                               .size = bytes, .usage = USAGE};
    VkBuffer handle = VK_NULL_HANDLE;
    CS_GFX_TRY(CS_VK_CALL(vk, CreateBuffer, vk->objects.device, &info, NULL, &handle));
    self->handle = handle;
    vk->GetBufferMemoryRequirements(vk->objects.device, handle, &self->needs);
    if (handle_type && self->needs.size > bytes) {
        return cs_gfx_fail(CUSHARE_NOT_SHAREABLE, "Vulkan needs more room than the memory has");
    }
    self->needs.size = handle_type ? bytes : self->needs.size;
    return CUSHARE_OK;
}

/* -1 if there is none. */
static int find_type(const cs_vk *vk, uint32_t allowed, VkMemoryPropertyFlags flags) {
    VkPhysicalDeviceMemoryProperties all;
    vk->GetPhysicalDeviceMemoryProperties(vk->objects.physical_device, &all);
    for (uint32_t i = 0; i < all.memoryTypeCount; i++) {
        if ((allowed >> i & 1) && (all.memoryTypes[i].propertyFlags & flags) == flags) {
            return (int)i;
        }
    }
    return -1;
}

static cushare_status allocate(const cs_vk *vk, cs_vk_buffer *self, const void *import,
                               VkMemoryPropertyFlags needed, VkMemoryPropertyFlags preferred) {
    int type = find_type(vk, self->needs.memoryTypeBits, needed | preferred);
    type = type < 0 ? find_type(vk, self->needs.memoryTypeBits, needed) : type;
    if (type < 0) {
        return cs_gfx_fail(CUSHARE_NOT_SHAREABLE,
                           "this Vulkan device has no memory type that fits");
    }
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, import, self->needs.size,
                                 (uint32_t)type};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    CS_GFX_TRY(CS_VK_CALL(vk, AllocateMemory, vk->objects.device, &info, NULL, &memory));
    self->memory = memory;
    return CS_VK_CALL(vk, BindBufferMemory, vk->objects.device, self->handle, memory, 0);
}

static cushare_status fail_for_lack_of(const char *extension) {
    return cs_gfx_fail(CUSHARE_NOT_SHAREABLE,
                       "the Vulkan device was made without %s; enable what "
                       "cushare_vulkan_get_extensions() names",
                       extension);
}

static cushare_status import_handle(const cs_vk *vk, const cushare_segment *segment,
                                    cs_vk_buffer **buffer) {
    if (!vk->imports_handles) {
        return fail_for_lack_of(CS_VK_HANDLE_EXTENSION);
    }
    CS_GFX_TRY(create(vk, segment->bytes, CS_VK_HANDLE_TYPE, buffer));
    (*buffer)->is_external = true;
#ifdef _WIN32
    VkImportMemoryWin32HandleInfoKHR import = {
        VK_STRUCTURE_TYPE_IMPORT_MEMORY_WIN32_HANDLE_INFO_KHR, NULL, CS_VK_HANDLE_TYPE,
        (HANDLE)segment->handle};
    return allocate(vk, *buffer, &import, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0);
#else
    VkImportMemoryFdInfoKHR import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, NULL,
                                      CS_VK_HANDLE_TYPE};
    CS_GFX_TRY(cs_gfx_duplicate(segment->handle, &import.fd));
    cushare_status status = allocate(vk, *buffer, &import, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0);
    if (!(*buffer)->memory) {
        close(import.fd);
    }
    return status;
#endif
}

static cushare_status import_host(const cs_vk *vk, const cushare_segment *segment,
                                  cs_vk_buffer **buffer) {
    if (!vk->GetMemoryHostPointerPropertiesEXT) {
        return fail_for_lack_of(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
    }
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT limits = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &limits};
    vk->GetPhysicalDeviceProperties2(vk->objects.physical_device, &all);
    if (((uintptr_t)segment->host | segment->bytes) &
        (limits.minImportedHostPointerAlignment - 1)) {
        return cs_gfx_fail(
            CUSHARE_NOT_SHAREABLE,
            "this Vulkan device imports only host memory that is aligned to %u bytes",
            (unsigned)limits.minImportedHostPointerAlignment);
    }
    VkMemoryHostPointerPropertiesEXT types = {VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    CS_GFX_TRY(CS_VK_CALL(vk, GetMemoryHostPointerPropertiesEXT, vk->objects.device, HOST_POINTER,
                          segment->host, &types));
    CS_GFX_TRY(create(vk, segment->bytes, HOST_POINTER, buffer));
    (*buffer)->needs.memoryTypeBits &= types.memoryTypeBits;
    VkImportMemoryHostPointerInfoEXT import = {
        VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL, HOST_POINTER, segment->host};
    return allocate(vk, *buffer, &import, COHERENT, 0);
}

static cushare_status keep_if_made(const cs_vk *vk, cushare_status status, cs_vk_buffer **buffer) {
    if (status != CUSHARE_OK) {
        cs_vk_buffer_destroy(vk, *buffer);
        *buffer = NULL;
    }
    return status;
}

cushare_status cs_vk_buffer_import(const cs_vk *vk, const cushare_segment *segment,
                                   cs_vk_buffer **buffer) {
    *buffer = NULL;
    return keep_if_made(
        vk, segment->host ? import_host(vk, segment, buffer) : import_handle(vk, segment, buffer),
        buffer);
}

static cushare_status make_staging(const cs_vk *vk, uint64_t bytes, cs_vk_buffer **buffer,
                                   void **host) {
    CS_GFX_TRY(create(vk, bytes, 0, buffer));
    CS_GFX_TRY(allocate(vk, *buffer, NULL, COHERENT, VK_MEMORY_PROPERTY_HOST_CACHED_BIT));
    return CS_VK_CALL(vk, MapMemory, vk->objects.device, (*buffer)->memory, 0, VK_WHOLE_SIZE, 0,
                      host);
}

cushare_status cs_vk_buffer_create_staging(const cs_vk *vk, uint64_t bytes, cs_vk_buffer **buffer,
                                           void **host) {
    return keep_if_made(vk, make_staging(vk, bytes, buffer, host), buffer);
}

void cs_vk_buffer_destroy(const cs_vk *vk, cs_vk_buffer *buffer) {
    if (buffer) {
        vk->DestroyBuffer(vk->objects.device, buffer->handle, NULL);
        vk->FreeMemory(vk->objects.device, buffer->memory, NULL);
        free(buffer);
    }
}

VkBuffer cs_vk_buffer_handle(const cs_vk_buffer *buffer) {
    return buffer->handle;
}

bool cs_vk_buffer_is_external(const cs_vk_buffer *buffer) {
    return buffer->is_external;
}
