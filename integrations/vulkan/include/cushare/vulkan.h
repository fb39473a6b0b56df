/* Channels for a Vulkan program, on its own device and queue. Link cushare::vulkan.
 *
 * The rules at the top of cushare.h hold, with these differences:
 *  - Calls that take a reader, writer or frame may submit to the queue. So, as with vkQueueSubmit,
 *    no other thread may be using that queue, or that reader or writer.
 *  - Closing a reader or writer releases its frames. Close it before the device is destroyed.
 *  - After a lost device, calls return CUSHARE_NO_DEVICE. A publish or release that fails later,
 *    when the queue reaches it, is reported by the calls that follow.
 */
#ifndef CUSHARE_VULKAN_H
#define CUSHARE_VULKAN_H

#include <cushare/cushare.h>
#include <vulkan/vulkan_core.h>

#ifndef CUSHARE_GRAPHICS_API
#define CUSHARE_GRAPHICS_API CUSHARE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* == The device == */

/** Room for the names that cushare_vulkan_get_extensions() gives. */
#define CUSHARE_VULKAN_MAX_EXTENSIONS 8

/** The application's Vulkan objects, of version 1.1 or later. */
typedef struct cushare_vulkan_device {
    size_t struct_size;
    PFN_vkGetInstanceProcAddr get_proc_address; /**< vkGetInstanceProcAddr; no loader is linked. */
    VkInstance instance;
    VkPhysicalDevice physical_device;
    VkDevice device;
    VkQueue queue;                          /**< The queue on which frames are used. */
    uint32_t queue_family;                  /**< That queue's family. */
    uint32_t reserved;                      /**< Must be 0. */
    const cushare_context_options *context; /**< For the context that each reader and writer makes
                                                 for itself. Default: all defaults. */
} cushare_vulkan_device;

/** Sets `physical_device`, given the two fields before it. It is the GPU that has the frames of
 * channel `name`, whose writer is awaited as by cushare_reader_open(). If there is no such GPU, or
 * `name` is NULL, it is the best there is, and NVIDIA's before others. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_find_device(cushare_vulkan_device *device,
                                                               const char *name,
                                                               int64_t timeout_ms);

/** Names the extensions to enable when making the device: those that `physical_device` has for
 * importing memory. Without them, frames are copied. The names are static. */
CUSHARE_GRAPHICS_API cushare_status
cushare_vulkan_get_extensions(const cushare_vulkan_device *device,
                              const char *names[CUSHARE_VULKAN_MAX_EXTENSIONS], uint32_t *count);

/* == Channels == */

/** A reader whose frames are Vulkan buffers. It does not load CUDA. */
typedef struct cushare_vulkan_reader cushare_vulkan_reader;
/** A writer whose frames are Vulkan buffers. CUDA allocates them, if it has the same GPU. */
typedef struct cushare_vulkan_writer cushare_vulkan_writer;
/** A frame on loan. Work that is submitted to the queue during the loan needs no barrier for it. */
typedef struct cushare_vulkan_frame cushare_vulkan_frame;

/** As cushare_reader_open(). `max_held` is 3 by default. The caller closes the reader. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_reader_open(
    const cushare_vulkan_device *device, const char *name, const cushare_reader_options *options,
    int64_t timeout_ms, cushare_vulkan_reader **reader);

/** Waits up to 10 s for the queue's work on its frames, and closes the reader, whatever it
 * returns. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_reader_close(cushare_vulkan_reader *reader);

/** Waits for a frame and lends it. A call that meets new memory checks it on the queue, and so
 * waits up to 10 s for the work that is there, whatever the timeout. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_reader_receive(cushare_vulkan_reader *reader,
                                                                  int64_t timeout_ms,
                                                                  cushare_vulkan_frame **frame);

/** As cushare_reader_get_connection(). */
CUSHARE_GRAPHICS_API cushare_status
cushare_vulkan_reader_get_connection(cushare_vulkan_reader *reader, cushare_connection *connection);

/** As cushare_writer_create(). The caller closes the writer. */
CUSHARE_GRAPHICS_API cushare_status
cushare_vulkan_writer_create(const cushare_vulkan_device *device, const char *name,
                             const cushare_writer_options *options, cushare_vulkan_writer **writer);

/** Waits up to 10 s for the queue's work on its frames, and then is cushare_writer_close(). If a
 * frame could not be published, it aborts. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_writer_close(cushare_vulkan_writer *writer);

/** Likewise, for cushare_writer_abort(). */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_writer_abort(cushare_vulkan_writer *writer);

/** Waits for a free slot, and lends it as a frame that holds `image`. The planes are laid out here.
 * New memory is checked as in a receive. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_writer_acquire(cushare_vulkan_writer *writer,
                                                                  const cushare_image *image,
                                                                  int64_t timeout_ms,
                                                                  cushare_vulkan_frame **frame);

/** Waits until the queue has finished every published frame, and readers can have it. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_writer_flush(cushare_vulkan_writer *writer,
                                                                int64_t timeout_ms);

/** The writer underneath, to wait for readers, drain, evict or read counters. Do not close it. */
CUSHARE_GRAPHICS_API cushare_writer *cushare_vulkan_writer_core(cushare_vulkan_writer *writer);

/* == Frames == */

/** Where a frame is. All of it lasts as long as the loan. */
typedef struct cushare_vulkan_frame_info {
    size_t struct_size;
    VkBuffer buffer;            /**< For transfers, and as a storage, vertex or index buffer. */
    VkDeviceSize offset;        /**< Where the frame starts in it. */
    VkDeviceSize bytes;         /**< The frame's length. */
    const cushare_image *image; /**< The picture that it holds, or NULL. */
    const cushare_frame *core;  /**< The frame underneath, for its stamps and description. */
    const char *why_copied;     /**< NULL if `buffer` is the channel's own memory. */
} cushare_vulkan_frame_info;

/** An image of the caller's, for one plane. Its first level and layer are used. */
typedef struct cushare_vulkan_image {
    size_t struct_size;
    VkImage image;
    VkImageLayout layout; /**< The layout that it is in when the copy runs. */
    VkFormat format;      /**< The plane's format, or the sRGB form of that. */
    VkExtent2D extent;    /**< At least the plane's. */
} cushare_vulkan_image;

/** Says where the frame is. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_frame_get_info(const cushare_vulkan_frame *frame,
                                                                  cushare_vulkan_frame_info *info);

/** Gives the format and size of an image for this plane. If the device has no such images, it
 * returns CUSHARE_INVALID_ARGUMENT. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_frame_get_plane(
    const cushare_vulkan_frame *frame, uint32_t plane, VkFormat *format, VkExtent2D *extent);

/** Records the copy of a plane into `image`. The image's barriers are the caller's. */
CUSHARE_GRAPHICS_API cushare_status
cushare_vulkan_frame_copy_to_image(const cushare_vulkan_frame *frame, uint32_t plane,
                                   VkCommandBuffer commands, const cushare_vulkan_image *image);

/** Records the copy of `image` into a plane of an acquired frame. */
CUSHARE_GRAPHICS_API cushare_status
cushare_vulkan_frame_copy_from_image(cushare_vulkan_frame *frame, uint32_t plane,
                                     VkCommandBuffer commands, const cushare_vulkan_image *image);

/** Ends the loan at once. Readers get the frame when the work submitted so far is done. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_frame_publish(cushare_vulkan_frame *frame);

/** Ends the loan at once. The slot is reused when the work submitted so far is done. */
CUSHARE_GRAPHICS_API cushare_status cushare_vulkan_frame_release(cushare_vulkan_frame *frame);

#ifdef __cplusplus
}
#endif

#endif
