/* cushare-probe-opengl: prints, as JSON, whether OpenGL gets device memory here. */
#include "graphics/verdict.h"
#include "headless.h"

int main(void) {
    cs_gfx_trial trial = cs_gfx_make_trial();
    cushare_opengl_device device = {.struct_size = sizeof device, .context = &trial.context};
    cushare_opengl_writer *writer = NULL;
    cushare_opengl_frame *frame = NULL;
    const char *name = "";
    cushare_status status = cs_gl_open_headless(&device, &name);
    /* The first GPU, where CUDA has none that is OpenGL's, so that the reason names both. */
    status =
        status ? status : cushare_opengl_writer_create(&device, trial.name, &trial.writer, &writer);
    if (status == CUSHARE_NO_TRANSPORT) {
        trial.context.location = CUSHARE_LOCATION_DEVICE;
        status = cushare_opengl_writer_create(&device, trial.name, &trial.writer, &writer);
    }
    status = status ? status : cushare_opengl_writer_acquire(writer, &trial.image, 0, &frame);
    int exit_code = cs_gfx_print_verdict(name, status);
    cushare_opengl_writer_close(writer);
    return exit_code;
}
