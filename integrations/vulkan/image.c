/* Copies between a frame's planes and the application's images. */
#include "backend.h"
#include "buffer.h"
#include "graphics/failure.h"
#include "graphics/plane.h"

static const struct {
    VkFormat plain;
    VkFormat srgb;
    const char *name;
} formats[] = {
    [CS_GFX_R8] = {VK_FORMAT_R8_UNORM, VK_FORMAT_R8_SRGB, "R8"},
    [CS_GFX_RG8] = {VK_FORMAT_R8G8_UNORM, VK_FORMAT_R8G8_SRGB, "R8G8"},
    [CS_GFX_R16] = {VK_FORMAT_R16_UNORM, VK_FORMAT_R16_UNORM, "R16"},
    [CS_GFX_RG16] = {VK_FORMAT_R16G16_UNORM, VK_FORMAT_R16G16_UNORM, "R16G16"},
    [CS_GFX_RGB8] = {VK_FORMAT_R8G8B8_UNORM, VK_FORMAT_R8G8B8_SRGB, "R8G8B8"},
    [CS_GFX_BGR8] = {VK_FORMAT_B8G8R8_UNORM, VK_FORMAT_B8G8R8_SRGB, "B8G8R8"},
    [CS_GFX_RGBA8] = {VK_FORMAT_R8G8B8A8_UNORM, VK_FORMAT_R8G8B8A8_SRGB, "R8G8B8A8"},
    [CS_GFX_BGRA8] = {VK_FORMAT_B8G8R8A8_UNORM, VK_FORMAT_B8G8R8A8_SRGB, "B8G8R8A8"},
};

static cushare_status find_plane(const cushare_vulkan_frame *frame, uint32_t index,
                                 cs_gfx_plane *plane) {
    CS_GFX_TRY(cs_gfx_plane_find((const cs_gfx_frame *)frame, index, plane));
    const cs_vk *vk = cs_vk_backend_functions(plane->view->backend);
    VkFormatProperties support;
    vk->GetPhysicalDeviceFormatProperties(vk->objects.physical_device, formats[plane->texel].plain,
                                          &support);
    if (!(support.optimalTilingFeatures & VK_FORMAT_FEATURE_TRANSFER_DST_BIT)) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                           "%s has no images of VK_FORMAT_%s_UNORM, which %s needs; send rgba, or "
                           "use the frame's buffer",
                           plane->view->backend->device_name, formats[plane->texel].name,
                           cushare_pixel_format_name(plane->view->image->format));
    }
    return CUSHARE_OK;
}

cushare_status cushare_vulkan_frame_get_plane(const cushare_vulkan_frame *frame, uint32_t plane,
                                              VkFormat *format, VkExtent2D *extent) {
    cs_gfx_plane found;
    CS_GFX_NEED(format);
    CS_GFX_NEED(extent);
    CS_GFX_TRY(find_plane(frame, plane, &found));
    *format = formats[found.texel].plain;
    *extent = (VkExtent2D){found.width, found.height};
    return CUSHARE_OK;
}

static cushare_status record_copy(const cushare_vulkan_frame *frame, uint32_t index,
                                  VkCommandBuffer commands, const cushare_vulkan_image *image,
                                  bool is_into_frame) {
    cs_gfx_plane plane;
    CS_GFX_NEED(commands);
    CS_GFX_NEED_STRUCT(image);
    CS_GFX_NEED(image->image);
    CS_GFX_TRY(find_plane(frame, index, &plane));
    CS_GFX_TRY(
        cs_gfx_plane_check_copy(&plane, is_into_frame, image->extent.width, image->extent.height));
    /* A copy converts nothing, so another format would give other colours. */
    if (image->format != formats[plane.texel].plain && image->format != formats[plane.texel].srgb) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                           "this plane needs an image of VK_FORMAT_%s_UNORM, not of format %d; "
                           "copy through one, and blit to convert",
                           formats[plane.texel].name, (int)image->format);
    }
    if (plane.pitch % plane.texel_bytes || plane.offset % plane.texel_bytes ||
        plane.pitch > INT32_MAX) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                           "Vulkan copies only a plane whose offset and pitch are multiples of "
                           "its %u-byte texel; have the writer align them",
                           plane.texel_bytes);
    }
    const cs_vk *vk = cs_vk_backend_functions(plane.view->backend);
    VkBuffer buffer = cs_vk_buffer_handle(plane.view->span.buffer);
    VkBufferImageCopy region = {.bufferOffset = plane.offset,
                                .bufferRowLength = (uint32_t)(plane.pitch / plane.texel_bytes),
                                .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                                .imageExtent = {plane.width, plane.height, 1}};
    if (is_into_frame) {
        vk->CmdCopyImageToBuffer(commands, image->image, image->layout, buffer, 1, &region);
    } else {
        vk->CmdCopyBufferToImage(commands, buffer, image->image, image->layout, 1, &region);
    }
    return CUSHARE_OK;
}

cushare_status cushare_vulkan_frame_copy_to_image(const cushare_vulkan_frame *frame, uint32_t plane,
                                                  VkCommandBuffer commands,
                                                  const cushare_vulkan_image *image) {
    return record_copy(frame, plane, commands, image, false);
}

cushare_status cushare_vulkan_frame_copy_from_image(cushare_vulkan_frame *frame, uint32_t plane,
                                                    VkCommandBuffer commands,
                                                    const cushare_vulkan_image *image) {
    return record_copy(frame, plane, commands, image, true);
}
