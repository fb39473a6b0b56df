#include "backend.h"

#include "buffer.h"
#include "graphics/deadline.h"
#include "graphics/failure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ANY_ACCESS (VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT)

enum { TRIAL_BYTES = 4096 };

/* Two submissions, around the application's own: one takes a span, and one hands it back. */
typedef struct bracket {
    VkCommandPool pool;
    VkCommandBuffer commands[2];
    VkFence fence;
    bool is_queued; /* else the fence will never be signalled */
} bracket;

typedef struct vulkan_backend {
    cs_gfx_backend base;
    cs_vk vk;
    void *trial_bracket;
    cs_vk_buffer *trial_buffer;
    void *trial_host;
    /* The queue never reached a trial, so what that uses can never be destroyed. Only the thread
     * that asked for the trial then retires its buffer. */
    const cs_vk_buffer *volatile stuck_on;
} vulkan_backend;

const cs_vk *cs_vk_backend_functions(const cs_gfx_backend *backend) {
    return &((const vulkan_backend *)backend)->vk;
}

static cushare_status import(cs_gfx_backend *backend, const cushare_segment *segment,
                             void **buffer) {
    cs_vk_buffer *made = NULL;
    CS_GFX_TRY(cs_vk_buffer_import(cs_vk_backend_functions(backend), segment, &made));
    *buffer = made;
    return CUSHARE_OK;
}

static cushare_status create_staging(cs_gfx_backend *backend, uint64_t bytes, void **buffer,
                                     void **host) {
    cs_vk_buffer *made = NULL;
    CS_GFX_TRY(cs_vk_buffer_create_staging(cs_vk_backend_functions(backend), bytes, &made, host));
    *buffer = made;
    return CUSHARE_OK;
}

static void destroy_buffer(cs_gfx_backend *backend, void *buffer) {
    vulkan_backend *self = (vulkan_backend *)backend;
    if (buffer != self->stuck_on) {
        cs_vk_buffer_destroy(&self->vk, buffer);
    }
}

static void destroy_fence(cs_gfx_backend *backend, void *fence) {
    const cs_vk *vk = cs_vk_backend_functions(backend);
    bracket *self = fence;
    if (self) {
        vk->DestroyFence(vk->objects.device, self->fence, NULL);
        vk->DestroyCommandPool(vk->objects.device, self->pool, NULL);
        free(self);
    }
}

static cushare_status fill_bracket(const cs_vk *vk, bracket *self) {
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = vk->objects.queue_family};
    VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    CS_GFX_TRY(CS_VK_CALL(vk, CreateCommandPool, vk->objects.device, &pool, NULL, &self->pool));
    CS_GFX_TRY(CS_VK_CALL(vk, CreateFence, vk->objects.device, &fence, NULL, &self->fence));
    VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                            self->pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 2};
    return CS_VK_CALL(vk, AllocateCommandBuffers, vk->objects.device, &commands, self->commands);
}

static cushare_status create_fence(cs_gfx_backend *backend, void **fence) {
    bracket *made = calloc(1, sizeof *made);
    cushare_status status =
        made ? fill_bracket(cs_vk_backend_functions(backend), made) : cs_gfx_fail_memory();
    if (status != CUSHARE_OK) {
        destroy_fence(backend, made);
        return status;
    }
    *fence = made;
    return CUSHARE_OK;
}

static void record_handover(const cs_vk *vk, VkCommandBuffer commands, const cs_gfx_span *span,
                            bool is_to_queue) {
    bool is_external = cs_vk_buffer_is_external(span->buffer);
    uint32_t ours = is_external ? vk->objects.queue_family : VK_QUEUE_FAMILY_IGNORED;
    uint32_t theirs = is_external ? VK_QUEUE_FAMILY_EXTERNAL : VK_QUEUE_FAMILY_IGNORED;
    VkBufferMemoryBarrier barrier = {
        VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = is_to_queue ? ANY_ACCESS : ANY_ACCESS | VK_ACCESS_HOST_READ_BIT,
        .srcQueueFamilyIndex = is_to_queue ? theirs : ours,
        .dstQueueFamilyIndex = is_to_queue ? ours : theirs,
        .buffer = cs_vk_buffer_handle(span->buffer),
        .offset = span->offset,
        .size = span->bytes};
    vk->CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                           VK_PIPELINE_STAGE_ALL_COMMANDS_BIT |
                               (is_to_queue ? 0 : VK_PIPELINE_STAGE_HOST_BIT),
                           0, 0, NULL, span->bytes > 0, &barrier, 0, NULL);
}

static cushare_status start_recording(const cs_vk *vk, VkCommandBuffer commands) {
    VkCommandBufferBeginInfo once = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, NULL,
                                     VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    return CS_VK_CALL(vk, BeginCommandBuffer, commands, &once);
}

static cushare_status submit(const cs_vk *vk, VkCommandBuffer commands, VkFence fence) {
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &commands};
    CS_GFX_TRY(CS_VK_CALL(vk, EndCommandBuffer, commands));
    return CS_VK_CALL(vk, QueueSubmit, vk->objects.queue, 1, &info, fence);
}

static cushare_status reset(const cs_vk *vk, bracket *self) {
    self->is_queued = false;
    CS_GFX_TRY(CS_VK_CALL(vk, ResetFences, vk->objects.device, 1, &self->fence));
    CS_GFX_TRY(CS_VK_CALL(vk, ResetCommandPool, vk->objects.device, self->pool, 0));
    return start_recording(vk, self->commands[0]);
}

static cushare_status begin(cs_gfx_backend *backend, void *fence, const cs_gfx_span *span) {
    const cs_vk *vk = cs_vk_backend_functions(backend);
    bracket *self = fence;
    CS_GFX_TRY(reset(vk, self));
    record_handover(vk, self->commands[0], span, true);
    return submit(vk, self->commands[0], VK_NULL_HANDLE);
}

static cushare_status end(cs_gfx_backend *backend, void *fence, const cs_gfx_span *span) {
    const cs_vk *vk = cs_vk_backend_functions(backend);
    bracket *self = fence;
    CS_GFX_TRY(start_recording(vk, self->commands[1]));
    record_handover(vk, self->commands[1], span, false);
    CS_GFX_TRY(submit(vk, self->commands[1], self->fence));
    self->is_queued = true;
    return CUSHARE_OK;
}

static cushare_status wait_for(cs_gfx_backend *backend, void *fence, uint64_t timeout_ns) {
    const cs_vk *vk = cs_vk_backend_functions(backend);
    const bracket *self = fence;
    return self->is_queued ? CS_VK_CALL(vk, WaitForFences, vk->objects.device, 1, &self->fence,
                                        VK_TRUE, timeout_ns)
                           : CUSHARE_OK;
}

static cushare_status check_trial(const vulkan_backend *self, const cs_gfx_span *span) {
    if (self->stuck_on) {
        return cs_gfx_fail(CUSHARE_NOT_SHAREABLE,
                           "the Vulkan queue made no progress for 10 s during a check of memory");
    }
    return span->bytes <= TRIAL_BYTES
               ? CUSHARE_OK
               : cs_gfx_fail(CUSHARE_TOO_LARGE, "the trial is too large for cushare::vulkan");
}

static cushare_status copy_trial(vulkan_backend *self, const cs_gfx_span *span, bool is_read) {
    const cs_vk *vk = &self->vk;
    bracket *trial = self->trial_bracket;
    VkCommandBuffer commands = trial->commands[0];
    cs_gfx_span own = {self->trial_buffer, 0, span->bytes};
    const cs_gfx_span *from = is_read ? span : &own;
    const cs_gfx_span *to = is_read ? &own : span;
    VkBufferCopy region = {from->offset, to->offset, span->bytes};
    CS_GFX_TRY(reset(vk, trial));
    record_handover(vk, commands, span, true);
    vk->CmdCopyBuffer(commands, cs_vk_buffer_handle(from->buffer), cs_vk_buffer_handle(to->buffer),
                      1, &region);
    record_handover(vk, commands, span, false);
    record_handover(vk, commands, &own, false);
    CS_GFX_TRY(submit(vk, commands, trial->fence));
    trial->is_queued = true;
    cushare_status status = wait_for(&self->base, trial, CS_GFX_PATIENCE_MS * CS_GFX_NS_PER_MS);
    if (status == CUSHARE_TIMEOUT) {
        self->stuck_on = span->buffer;
        return check_trial(self, span);
    }
    return status;
}

static cushare_status read_trial(cs_gfx_backend *backend, const cs_gfx_span *span, void *bytes) {
    vulkan_backend *self = (vulkan_backend *)backend;
    CS_GFX_TRY(check_trial(self, span));
    memset(self->trial_host, 0, span->bytes);
    CS_GFX_TRY(copy_trial(self, span, true));
    memcpy(bytes, self->trial_host, span->bytes);
    return CUSHARE_OK;
}

static cushare_status write_trial(cs_gfx_backend *backend, const cs_gfx_span *span,
                                  const void *bytes) {
    vulkan_backend *self = (vulkan_backend *)backend;
    CS_GFX_TRY(check_trial(self, span));
    memcpy(self->trial_host, bytes, span->bytes);
    return copy_trial(self, span, false);
}

static void destroy(cs_gfx_backend *backend) {
    vulkan_backend *self = (vulkan_backend *)backend;
    if (!self->stuck_on) {
        destroy_fence(backend, self->trial_bracket);
        cs_vk_buffer_destroy(&self->vk, self->trial_buffer);
    }
    free(self);
}

static const cs_gfx_operations operations = {.name = "Vulkan",
                                             .import = import,
                                             .create_staging = create_staging,
                                             .destroy_buffer = destroy_buffer,
                                             .read = read_trial,
                                             .write = write_trial,
                                             .create_fence = create_fence,
                                             .destroy_fence = destroy_fence,
                                             .begin = begin,
                                             .end = end,
                                             .wait = wait_for,
                                             .destroy = destroy};

static cushare_status start(vulkan_backend *self, const cushare_vulkan_device *device) {
    CS_GFX_TRY(cs_vk_load_device(device, &self->vk));
    VkPhysicalDeviceProperties properties =
        cs_vk_identify(&self->vk, self->vk.objects.physical_device, self->base.device_uuid);
    snprintf(self->base.device_name, sizeof self->base.device_name, "%s", properties.deviceName);
    self->base.operations = &operations;
    CS_GFX_TRY(create_fence(&self->base, &self->trial_bracket));
    return cs_vk_buffer_create_staging(&self->vk, TRIAL_BYTES, &self->trial_buffer,
                                       &self->trial_host);
}

cushare_status cs_vk_backend_create(const cushare_vulkan_device *device, cs_gfx_backend **backend) {
    vulkan_backend *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_gfx_fail_memory();
    }
    cushare_status status = start(self, device);
    if (status != CUSHARE_OK) {
        destroy(&self->base);
        return status;
    }
    *backend = &self->base;
    return CUSHARE_OK;
}
