/* cushare-probe-vulkan: prints, as JSON, whether Vulkan gets device memory here. */
#include "graphics/verdict.h"
#include "headless.h"

int main(void) {
    cs_gfx_trial trial = cs_gfx_make_trial();
    cushare_vulkan_device device = {.struct_size = sizeof device, .context = &trial.context};
    cushare_vulkan_writer *writer = NULL;
    cushare_vulkan_frame *frame = NULL;
    char name[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE] = "";
    cushare_status status = cs_vk_open_loader(&device.get_proc_address);
    status = status ? status : cs_vk_open_headless(&device, NULL, name);
    /* The first GPU, where CUDA has none that is Vulkan's, so that the reason names both. */
    status =
        status ? status : cushare_vulkan_writer_create(&device, trial.name, &trial.writer, &writer);
    if (status == CUSHARE_NO_TRANSPORT) {
        trial.context.location = CUSHARE_LOCATION_DEVICE;
        status = cushare_vulkan_writer_create(&device, trial.name, &trial.writer, &writer);
    }
    status = status ? status : cushare_vulkan_writer_acquire(writer, &trial.image, 0, &frame);
    int exit_code = cs_gfx_print_verdict(name, status);
    cushare_vulkan_writer_close(writer);
    return exit_code;
}
