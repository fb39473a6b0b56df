/* A Vulkan device with no window, for the probe and the tests. The loader is opened at run time. */
#ifndef CS_VK_HEADLESS_H
#define CS_VK_HEADLESS_H

#include <cushare/vulkan.h>

/* CUSHARE_NOT_FOUND if there is no loader. */
cushare_status cs_vk_open_loader(PFN_vkGetInstanceProcAddr *get_proc_address);
/* Fills in the rest of `device`, given its loader. `channel` is as for find_device. */
cushare_status cs_vk_open_headless(cushare_vulkan_device *device, const char *channel,
                                   char name[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE]);

#endif
