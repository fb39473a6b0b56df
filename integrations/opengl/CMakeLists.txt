cushare_integration(CUSHARE_BUILD_OPENGL "cushare::opengl")
if(NOT is_wanted)
    return()
endif()
find_path(CUSHARE_OPENGL_INCLUDE GL/glcorearb.h)
if(NOT CUSHARE_OPENGL_INCLUDE)
    cushare_integration_lacks(CUSHARE_BUILD_OPENGL "the header GL/glcorearb.h")
endif()

include(../graphics/Graphics.cmake)
cushare_add_graphics_library(opengl backend.c channel.c functions.c texture.c)
target_include_directories(cushare_opengl SYSTEM PRIVATE "${CUSHARE_OPENGL_INCLUDE}")

# Without a window, only EGL gives a context.
find_path(CUSHARE_EGL_INCLUDE EGL/eglext.h)
if(CUSHARE_EGL_INCLUDE AND NOT WIN32)
    include_directories(SYSTEM "${CUSHARE_EGL_INCLUDE}" "${CUSHARE_OPENGL_INCLUDE}")
    cushare_add_graphics_probe(opengl)
endif()
