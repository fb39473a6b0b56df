/* Links both graphics libraries, and has each name a mistake through the core's last error. */
#include <cushare/opengl.h>
#include <cushare/vulkan.h>
#include <string.h>

int main(void) {
    cushare_vulkan_device vulkan = {sizeof vulkan};
    cushare_opengl_device opengl = {sizeof opengl};
    cushare_vulkan_reader *reader = NULL;
    cushare_opengl_writer *writer = NULL;
    return cushare_vulkan_reader_open(&vulkan, "a", NULL, 0, &reader) != CUSHARE_INVALID_ARGUMENT ||
           !strstr(cushare_last_error(), "get_proc_address") ||
           cushare_opengl_writer_create(&opengl, "a", NULL, &writer) != CUSHARE_INVALID_ARGUMENT ||
           !strstr(cushare_last_error(), "get_proc_address");
}
