/* What peer.c needs of Vulkan, OpenGL or plain cushare. A process has one reader or writer, and
 * one frame at a time. Textures are filled and read here, by other code than the library's. */
#ifndef TEST_API_H
#define TEST_API_H

#include <cushare/cushare.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition,                    \
                    cushare_last_error());                                                         \
            exit(3);                                                                               \
        }                                                                                          \
    } while (0)

typedef struct api_frame {
    const cushare_image *image;
    const cushare_frame *core;
    const char *why_copied;
} api_frame;

/* `channel` is one to find the GPU of, or NULL. */
void api_start(const cushare_context_options *options, const char *channel);
void api_stop(void);

cushare_status api_open_reader(const char *name, const cushare_reader_options *options);
cushare_status api_create_writer(const char *name, const cushare_writer_options *options);
cushare_status api_close(void);
cushare_status api_get_connection(cushare_connection *connection);
cushare_writer *api_writer(void);

cushare_status api_receive(int64_t timeout_ms, api_frame *frame);
cushare_status api_acquire(const cushare_image *image, api_frame *frame);
cushare_status api_publish(void);
cushare_status api_release(void);
cushare_status api_flush(int64_t timeout_ms);

/* Each plane has a texture. These two queue a copy. `shrink` makes the texture too narrow. */
cushare_status api_to_texture(uint32_t plane, uint32_t shrink);
cushare_status api_from_texture(uint32_t plane);
/* These three wait. Pixels are packed. Filling needs a frame on loan, for the texture's size. */
void api_fill_texture(uint32_t plane, const uint8_t *pixels, size_t bytes);
void api_read_texture(uint32_t plane, uint8_t *pixels, size_t bytes);
void api_finish(void);

#endif
