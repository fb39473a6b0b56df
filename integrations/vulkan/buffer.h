/* A VkBuffer with its memory: a segment that was imported, or memory for staging. */
#ifndef CS_VK_BUFFER_H
#define CS_VK_BUFFER_H

#include "functions.h"

typedef struct cs_vk_buffer cs_vk_buffer;

cushare_status cs_vk_buffer_import(const cs_vk *vk, const cushare_segment *segment,
                                   cs_vk_buffer **buffer);
cushare_status cs_vk_buffer_create_staging(const cs_vk *vk, uint64_t bytes, cs_vk_buffer **buffer,
                                           void **host);
/* NULL does nothing. */
void cs_vk_buffer_destroy(const cs_vk *vk, cs_vk_buffer *buffer);

VkBuffer cs_vk_buffer_handle(const cs_vk_buffer *buffer);
/* Whether it is device memory that changes hands with CUDA. The rest changes hands with the host.
 */
bool cs_vk_buffer_is_external(const cs_vk_buffer *buffer);

#endif
