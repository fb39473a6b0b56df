/* Vulkan as a graphics backend: what goes on the application's queue. */
#ifndef CS_VK_BACKEND_H
#define CS_VK_BACKEND_H

#include "functions.h"
#include "graphics/backend.h"

cushare_status cs_vk_backend_create(const cushare_vulkan_device *device, cs_gfx_backend **backend);
const cs_vk *cs_vk_backend_functions(const cs_gfx_backend *backend);

#endif
