/* A plug-in in C. What its host leaves open, it closes as a static object would in C++. */
#include "plugin.h"

#include <cushare/cushare.h>

#include <stdlib.h>
#include <string.h>

static cushare_context *context;
static cushare_writer *writer;
static cushare_reader *reader;

static const char *failure(cushare_status status) {
    return status == CUSHARE_OK ? NULL : cushare_last_error();
}

static void close_all(int context_first) {
    cushare_context_close(context_first ? context : NULL);
    cushare_reader_close(reader);
    (void)cushare_writer_close(writer);
    cushare_context_close(context_first ? NULL : context);
    context = NULL;
    writer = NULL;
    reader = NULL;
}

static void close_at_end(void) {
    close_all(0);
}

#ifdef _WIN32
#define at_end atexit
#else
extern void *__dso_handle;
int __cxa_atexit(void (*destructor)(void *), void *object, void *module);

/* ThreadSanitizer's atexit() forgets the module, and would call into it after it has gone. */
static int at_end(void (*destructor)(void)) {
    return __cxa_atexit((void (*)(void *))destructor, NULL, &__dso_handle);
}
#endif

static const char *need_context(void) {
    cushare_context_options on_host = {.struct_size = sizeof on_host,
                                       .location = CUSHARE_LOCATION_HOST};
    if (context) {
        return NULL;
    }
    const char *error = failure(cushare_context_create(&on_host, &context));
    return !error && at_end(close_at_end) != 0 ? "no destructor was registered" : error;
}

static const char *create_writer(const char *name) {
    const char *error = need_context();
    return error ? error : failure(cushare_writer_create(context, name, NULL, &writer));
}

static const char *open_reader(const char *name) {
    const char *error = need_context();
    return error ? error
                 : failure(cushare_reader_open(context, name, NULL, PLUGIN_TIMEOUT_MS, &reader));
}

static const char *send_number(int number) {
    const char *error = failure(cushare_writer_wait_readers(writer, 1, PLUGIN_TIMEOUT_MS));
    return error ? error
                 : failure(cushare_writer_send(writer, &number, sizeof number, NULL, NULL,
                                               PLUGIN_TIMEOUT_MS));
}

static const char *receive_number(int *number) {
    cushare_frame *frame = NULL;
    intptr_t pollable;
    /* A pollable starts one more of the library's threads. */
    if (cushare_waitable_get_pollable(cushare_reader_waitable(reader), &pollable) != CUSHARE_OK ||
        cushare_reader_receive(reader, NULL, PLUGIN_TIMEOUT_MS, &frame) != CUSHARE_OK) {
        return cushare_last_error();
    }
    memcpy(number, cushare_frame_data(frame), sizeof *number);
    return failure(cushare_frame_release(frame, NULL));
}

#ifndef _WIN32
/* The loader's lock is held here. On Windows no thread runs then, which tests/win32 covers. */
__attribute__((constructor)) static void work_while_loading(void) {
    const char *name = getenv("PLUGIN_CHANNEL_AT_LOAD");
    if (name) {
        if (create_writer(name)) {
            abort();
        }
        close_all(0);
    }
}
#endif

const plugin_calls *plugin_entry(void) {
    static const plugin_calls calls = {cushare_version, create_writer,  open_reader,
                                       send_number,     receive_number, close_all};
    return &calls;
}
