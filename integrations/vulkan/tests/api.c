#include "graphics/tests/api.h"

#include "pretend.h"
#include "vulkan/headless.h"

#include <string.h>

#define VK(name) ((PFN_vk##name)loader(device.instance, "vk" #name))
#define MUST(call) REQUIRE((call) == 0)

enum { COMMAND_BUFFERS = 8 };

typedef struct texture {
    cushare_vulkan_image image;
    VkDeviceMemory memory;
} texture;

static PFN_vkGetInstanceProcAddr loader;
static cushare_vulkan_device device = {sizeof device};
static cushare_vulkan_reader *reader;
static cushare_vulkan_writer *writer;
static cushare_vulkan_frame *lent;
static texture textures[CUSHARE_MAX_PLANES];
static VkCommandPool pool;
static VkCommandBuffer command_buffers[COMMAND_BUFFERS];
static int in_flight;

void api_start(const cushare_context_options *options, const char *channel) {
    char name[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE];
    MUST(cs_vk_open_loader(&loader));
    device.get_proc_address = pretend_in_front_of(loader);
    device.context = options;
    MUST(cs_vk_open_headless(&device, channel, name));
    printf("device %s\n", name);
    VkCommandPoolCreateInfo info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    device.queue_family};
    MUST(VK(CreateCommandPool)(device.device, &info, NULL, &pool));
    VkCommandBufferAllocateInfo some = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, pool,
                                        VK_COMMAND_BUFFER_LEVEL_PRIMARY, COMMAND_BUFFERS};
    MUST(VK(AllocateCommandBuffers)(device.device, &some, command_buffers));
}

void api_finish(void) {
    MUST(VK(QueueWaitIdle)(device.queue));
    in_flight = 0;
}

static void destroy(const texture *old) {
    api_finish();
    VK(DestroyImage)(device.device, old->image.image, NULL);
    VK(FreeMemory)(device.device, old->memory, NULL);
}

/* The validation layers report here whatever the library has left. */
void api_stop(void) {
    for (int i = 0; i < CUSHARE_MAX_PLANES; i++) {
        destroy(&textures[i]);
    }
    VK(DestroyCommandPool)(device.device, pool, NULL);
    VK(DestroyDevice)(device.device, NULL);
    VK(DestroyInstance)(device.instance, NULL);
}

cushare_status api_open_reader(const char *name, const cushare_reader_options *options) {
    return cushare_vulkan_reader_open(&device, name, options, 60000, &reader);
}

cushare_status api_create_writer(const char *name, const cushare_writer_options *options) {
    return cushare_vulkan_writer_create(&device, name, options, &writer);
}

cushare_status api_close(void) {
    return reader ? cushare_vulkan_reader_close(reader) : cushare_vulkan_writer_close(writer);
}

cushare_status api_get_connection(cushare_connection *connection) {
    return cushare_vulkan_reader_get_connection(reader, connection);
}

cushare_writer *api_writer(void) {
    return cushare_vulkan_writer_core(writer);
}

static cushare_status describe(cushare_status status, api_frame *frame) {
    cushare_vulkan_frame_info info = {sizeof info};
    status = status ? status : cushare_vulkan_frame_get_info(lent, &info);
    *frame = (api_frame){info.image, info.core, info.why_copied};
    return status;
}

cushare_status api_receive(int64_t timeout_ms, api_frame *frame) {
    return describe(cushare_vulkan_reader_receive(reader, timeout_ms, &lent), frame);
}

cushare_status api_acquire(const cushare_image *image, api_frame *frame) {
    return describe(cushare_vulkan_writer_acquire(writer, image, 60000, &lent), frame);
}

cushare_status api_publish(void) {
    return cushare_vulkan_frame_publish(lent);
}

cushare_status api_release(void) {
    return cushare_vulkan_frame_release(lent);
}

cushare_status api_flush(int64_t timeout_ms) {
    return cushare_vulkan_writer_flush(writer, timeout_ms);
}

static VkCommandBuffer record(void) {
    if (in_flight == COMMAND_BUFFERS) {
        api_finish();
    }
    VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    MUST(VK(BeginCommandBuffer)(command_buffers[in_flight], &info));
    return command_buffers[in_flight++];
}

/* Ends in a barrier for the image alone, so the buffer has only the library's. */
static void submit(VkCommandBuffer commands, const texture *used, VkImageLayout from) {
    VkImageMemoryBarrier barrier = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                    NULL,
                                    VK_ACCESS_TRANSFER_WRITE_BIT,
                                    VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                                    from,
                                    VK_IMAGE_LAYOUT_GENERAL,
                                    VK_QUEUE_FAMILY_IGNORED,
                                    VK_QUEUE_FAMILY_IGNORED,
                                    used->image.image,
                                    {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &commands};
    VK(CmdPipelineBarrier)
    (commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, NULL, 0, NULL,
     1, &barrier);
    MUST(VK(EndCommandBuffer)(commands));
    MUST(VK(QueueSubmit)(device.queue, 1, &info, VK_NULL_HANDLE));
}

static VkDeviceMemory allocate(VkMemoryRequirements needs, VkMemoryPropertyFlags flags) {
    VkPhysicalDeviceMemoryProperties all;
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size};
    VkDeviceMemory memory;
    VK(GetPhysicalDeviceMemoryProperties)(device.physical_device, &all);
    while (!(needs.memoryTypeBits >> info.memoryTypeIndex & 1) ||
           (all.memoryTypes[info.memoryTypeIndex].propertyFlags & flags) != flags) {
        REQUIRE(++info.memoryTypeIndex < all.memoryTypeCount);
    }
    MUST(VK(AllocateMemory)(device.device, &info, NULL, &memory));
    return memory;
}

static cushare_status fit(uint32_t plane, uint32_t shrink) {
    texture *self = &textures[plane];
    cushare_vulkan_image wanted = {sizeof wanted, .layout = VK_IMAGE_LAYOUT_GENERAL};
    cushare_status status =
        cushare_vulkan_frame_get_plane(lent, plane, &wanted.format, &wanted.extent);
    wanted.extent.width -= shrink;
    if (status ||
        (wanted.format == self->image.format && wanted.extent.width == self->image.extent.width &&
         wanted.extent.height == self->image.extent.height)) {
        return status;
    }
    destroy(self);
    VkImageCreateInfo info = {VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                              .imageType = VK_IMAGE_TYPE_2D,
                              .format = wanted.format,
                              .extent = {wanted.extent.width, wanted.extent.height, 1},
                              .mipLevels = 1,
                              .arrayLayers = 1,
                              .samples = VK_SAMPLE_COUNT_1_BIT,
                              .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT |
                                       VK_IMAGE_USAGE_TRANSFER_DST_BIT};
    VkMemoryRequirements needs;
    MUST(VK(CreateImage)(device.device, &info, NULL, &wanted.image));
    VK(GetImageMemoryRequirements)(device.device, wanted.image, &needs);
    *self = (texture){wanted, allocate(needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)};
    MUST(VK(BindImageMemory)(device.device, wanted.image, self->memory, 0));
    submit(record(), self, VK_IMAGE_LAYOUT_UNDEFINED);
    return CUSHARE_OK;
}

cushare_status api_to_texture(uint32_t plane, uint32_t shrink) {
    cushare_status status = fit(plane, shrink);
    if (status == CUSHARE_OK) {
        VkCommandBuffer commands = record();
        status = cushare_vulkan_frame_copy_to_image(lent, plane, commands, &textures[plane].image);
        submit(commands, &textures[plane], VK_IMAGE_LAYOUT_GENERAL);
    }
    return status;
}

cushare_status api_from_texture(uint32_t plane) {
    VkCommandBuffer commands = record();
    cushare_status status =
        cushare_vulkan_frame_copy_from_image(lent, plane, commands, &textures[plane].image);
    submit(commands, &textures[plane], VK_IMAGE_LAYOUT_GENERAL);
    return status;
}

static void transfer(const texture *self, const uint8_t *from, uint8_t *into, size_t bytes) {
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkBuffer buffer;
    VkMemoryRequirements needs;
    void *host;
    MUST(VK(CreateBuffer)(device.device, &info, NULL, &buffer));
    VK(GetBufferMemoryRequirements)(device.device, buffer, &needs);
    VkDeviceMemory memory =
        allocate(needs, VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    MUST(VK(BindBufferMemory)(device.device, buffer, memory, 0));
    MUST(VK(MapMemory)(device.device, memory, 0, bytes, 0, &host));
    VkBufferImageCopy region = {
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
        .imageExtent = {self->image.extent.width, self->image.extent.height, 1}};
    VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT,
                               VK_ACCESS_HOST_READ_BIT};
    VkCommandBuffer commands = record();
    if (from) {
        memcpy(host, from, bytes);
        VK(CmdCopyBufferToImage)
        (commands, buffer, self->image.image, VK_IMAGE_LAYOUT_GENERAL, 1, &region);
    } else {
        VK(CmdCopyImageToBuffer)
        (commands, self->image.image, VK_IMAGE_LAYOUT_GENERAL, buffer, 1, &region);
        VK(CmdPipelineBarrier)
        (commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0,
         NULL, 0, NULL);
    }
    submit(commands, self, VK_IMAGE_LAYOUT_GENERAL);
    api_finish();
    if (into) {
        memcpy(into, host, bytes);
    }
    VK(DestroyBuffer)(device.device, buffer, NULL);
    VK(FreeMemory)(device.device, memory, NULL);
}

void api_fill_texture(uint32_t plane, const uint8_t *pixels, size_t bytes) {
    MUST(fit(plane, 0));
    transfer(&textures[plane], pixels, NULL, bytes);
}

void api_read_texture(uint32_t plane, uint8_t *pixels, size_t bytes) {
    transfer(&textures[plane], NULL, pixels, bytes);
}
