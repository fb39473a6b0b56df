/* A window that shows the newest picture of a channel, in any RGB format. */
#define GLFW_INCLUDE_GLCOREARB
#define GL_GLEXT_PROTOTYPES
#include "check.h"

#include <GLFW/glfw3.h>
#include <cushare/opengl.h>

static GLuint texture, framebuffer;
static uint32_t width, height;
static int is_bottom_up;

static void take(cushare_opengl_frame *frame) {
    cushare_opengl_frame_info info = {sizeof info};
    uint32_t format, new_width, new_height;
    check(cushare_opengl_frame_get_info(frame, &info));
    check(cushare_opengl_frame_get_plane(frame, 0, &format, &new_width, &new_height));
    if (new_width != width || new_height != height) {
        width = new_width, height = new_height;
        glDeleteTextures(1, &texture);
        glCreateTextures(GL_TEXTURE_2D, 1, &texture);
        glTextureStorage2D(texture, 1, format, (GLsizei)width, (GLsizei)height);
        glNamedFramebufferTexture(framebuffer, GL_COLOR_ATTACHMENT0, texture, 0);
    }
    is_bottom_up = (info.image->flags & CUSHARE_IMAGE_BOTTOM_UP) != 0;
    check(cushare_opengl_frame_copy_to_texture(frame, 0, texture));
    check(cushare_opengl_frame_release(frame)); /* does not wait for the copy */
}

int main(int argc, char **argv) {
    usage_unless(argc == 2, "example-viewer NAME");
    glfwInit();
    glfwWindowHint(GLFW_CONTEXT_VERSION_MAJOR, 4);
    glfwWindowHint(GLFW_CONTEXT_VERSION_MINOR, 5);
    glfwWindowHint(GLFW_OPENGL_PROFILE, GLFW_OPENGL_CORE_PROFILE);
    GLFWwindow *window = glfwCreateWindow(640, 480, argv[1], NULL, NULL);
    if (!window) {
        fputs("cannot open a window with OpenGL 4.5\n", stderr);
        return 1;
    }
    glfwMakeContextCurrent(window);
    glCreateFramebuffers(1, &framebuffer);

    cushare_opengl_device device = {sizeof device, glfwGetProcAddress};
    cushare_reader_options options = {sizeof options, CUSHARE_DELIVERY_LATEST, .follow = 1,
                                      .background = 1};
    cushare_opengl_reader *reader;
    check(cushare_opengl_reader_open(&device, argv[1], &options, 0, &reader));

    while (!glfwWindowShouldClose(window)) {
        cushare_opengl_frame *frame;
        cushare_status status = cushare_opengl_reader_receive(reader, 20, &frame);
        if (status != CUSHARE_TIMEOUT) {
            check(status);
            take(frame);
        }
        int right, top;
        glfwGetFramebufferSize(window, &right, &top);
        glClear(GL_COLOR_BUFFER_BIT);
        if (texture) {
            glBlitNamedFramebuffer(framebuffer, 0, 0, 0, (GLint)width, (GLint)height, 0,
                                   is_bottom_up ? 0 : top, right, is_bottom_up ? top : 0,
                                   GL_COLOR_BUFFER_BIT, GL_NEAREST);
        }
        glfwSwapBuffers(window);
        glfwPollEvents();
    }
    check(cushare_opengl_reader_close(reader));
    glfwTerminate();
    return 0;
}
