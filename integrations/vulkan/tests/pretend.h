#ifndef TEST_VULKAN_PRETEND_H
#define TEST_VULKAN_PRETEND_H

#include <cushare/vulkan.h>

/* Gives a loader whose functions do as pretence.h says. */
PFN_vkGetInstanceProcAddr pretend_in_front_of(PFN_vkGetInstanceProcAddr loader);

#endif
