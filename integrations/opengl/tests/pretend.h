#ifndef TEST_OPENGL_PRETEND_H
#define TEST_OPENGL_PRETEND_H

#include <cushare/opengl.h>

typedef cushare_opengl_function (*opengl_loader)(const char *name);

/* Gives a loader whose functions do as pretence.h says. */
opengl_loader pretend_in_front_of(opengl_loader loader);

#endif
