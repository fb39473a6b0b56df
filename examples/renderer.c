/* A Vulkan program that publishes 60 pictures, each redder than the last. python/pictures.py reads
 * them. */
#include "check.h"

#include <cushare/vulkan.h>

enum { WIDTH = 640, HEIGHT = 480, FRAMES = 60 };

static cushare_vulkan_device gpu = {sizeof gpu, vkGetInstanceProcAddr};

static void must(VkResult result) {
    if (result != VK_SUCCESS) {
        fprintf(stderr, "Vulkan failed with %d\n", result);
        exit(1);
    }
}

static void open_device(void) {
    VkApplicationInfo version = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                 .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo instance = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &version};
    must(vkCreateInstance(&instance, NULL, &gpu.instance));

    const char *extensions[CUSHARE_VULKAN_MAX_EXTENSIONS];
    uint32_t count;
    check(cushare_vulkan_find_device(&gpu, NULL, 0));
    check(cushare_vulkan_get_extensions(&gpu, extensions, &count));

    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo device = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &queue, .enabledExtensionCount = count,
                                 .ppEnabledExtensionNames = extensions};
    must(vkCreateDevice(gpu.physical_device, &device, NULL, &gpu.device));
    vkGetDeviceQueue(gpu.device, gpu.queue_family, 0, &gpu.queue);
}

static VkDeviceMemory make_image(cushare_vulkan_image *target) {
    VkImageCreateInfo info = {VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                              .imageType = VK_IMAGE_TYPE_2D,
                              .format = target->format,
                              .extent = {WIDTH, HEIGHT, 1},
                              .mipLevels = 1,
                              .arrayLayers = 1,
                              .samples = VK_SAMPLE_COUNT_1_BIT,
                              .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT |
                                       VK_IMAGE_USAGE_TRANSFER_DST_BIT};
    VkMemoryRequirements needs;
    VkDeviceMemory memory;
    must(vkCreateImage(gpu.device, &info, NULL, &target->image));
    vkGetImageMemoryRequirements(gpu.device, target->image, &needs);
    VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size};
    while (!(needs.memoryTypeBits >> allocation.memoryTypeIndex & 1)) {
        allocation.memoryTypeIndex++;
    }
    must(vkAllocateMemory(gpu.device, &allocation, NULL, &memory));
    must(vkBindImageMemory(gpu.device, target->image, memory, 0));
    return memory;
}

static void draw(VkCommandBuffer commands, VkImage image, int red) {
    VkClearColorValue color = {.float32 = {(float)red / 255, 0, 0, 1}};
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkImageMemoryBarrier barrier = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                    NULL,
                                    VK_ACCESS_TRANSFER_WRITE_BIT,
                                    VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                                    VK_IMAGE_LAYOUT_UNDEFINED,
                                    VK_IMAGE_LAYOUT_GENERAL,
                                    .image = image,
                                    .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    vkCmdPipelineBarrier(commands, stage, stage, 0, 0, NULL, 0, NULL, 1, &barrier);
    vkCmdClearColorImage(commands, image, VK_IMAGE_LAYOUT_GENERAL, &color, 1,
                         &barrier.subresourceRange);
    barrier.oldLayout = VK_IMAGE_LAYOUT_GENERAL;
    vkCmdPipelineBarrier(commands, stage, stage, 0, 0, NULL, 0, NULL, 1, &barrier);
}

int main(int argc, char **argv) {
    usage_unless(argc == 2, "example-renderer NAME");
    open_device();
    cushare_vulkan_image target = {sizeof target,
                                   VK_NULL_HANDLE,
                                   VK_IMAGE_LAYOUT_GENERAL,
                                   VK_FORMAT_R8G8B8A8_UNORM,
                                   {WIDTH, HEIGHT}};
    VkDeviceMemory memory = make_image(&target);
    VkCommandPoolCreateInfo new_pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                       .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkCommandBuffer commands;
    VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                           .pCommandBuffers = &commands};
    must(vkCreateCommandPool(gpu.device, &new_pool, NULL, &one.commandPool));

    cushare_image picture = {CUSHARE_PIXEL_RGBA, WIDTH, HEIGHT};
    cushare_vulkan_writer *writer;
    check(cushare_vulkan_writer_create(&gpu, argv[1], NULL, &writer));
    check(cushare_writer_wait_readers(cushare_vulkan_writer_core(writer), 1, CUSHARE_FOREVER));
    for (int i = 1; i <= FRAMES; i++) {
        must(vkAllocateCommandBuffers(gpu.device, &one, &commands));
        must(vkBeginCommandBuffer(commands, &begin));
        draw(commands, target.image, i);

        cushare_vulkan_frame *frame;
        check(cushare_vulkan_writer_acquire(writer, &picture, 10000, &frame));
        check(cushare_vulkan_frame_copy_from_image(frame, 0, commands, &target));
        must(vkEndCommandBuffer(commands));
        must(vkQueueSubmit(gpu.queue, 1, &submit, VK_NULL_HANDLE));
        check(cushare_vulkan_frame_publish(frame)); /* does not wait for the queue */
    }
    check(cushare_vulkan_writer_close(writer));

    vkDestroyCommandPool(gpu.device, one.commandPool, NULL);
    vkDestroyImage(gpu.device, target.image, NULL);
    vkFreeMemory(gpu.device, memory, NULL);
    vkDestroyDevice(gpu.device, NULL);
    vkDestroyInstance(gpu.instance, NULL);
    return 0;
}
