/* A channel's reader or writer for a graphics API. Its functions check the application's
 * arguments. */
#ifndef CS_GFX_ENDPOINT_H
#define CS_GFX_ENDPOINT_H

#include "graphics/frame.h"

typedef struct cs_gfx_endpoint cs_gfx_endpoint;

/* These two take `backend`, also when they fail. */
cushare_status cs_gfx_reader_open(cs_gfx_backend *backend, const cushare_context_options *context,
                                  const char *name, const cushare_reader_options *options,
                                  int64_t timeout_ms, cs_gfx_endpoint **reader);
cushare_status cs_gfx_writer_create(cs_gfx_backend *backend, const cushare_context_options *context,
                                    const char *name, const cushare_writer_options *options,
                                    cs_gfx_endpoint **writer);
/* `is_complete` says whether a writer's readers get CUSHARE_END. */
cushare_status cs_gfx_endpoint_close(cs_gfx_endpoint *endpoint, bool is_complete);

cushare_status cs_gfx_reader_receive(cs_gfx_endpoint *reader, int64_t timeout_ms,
                                     cs_gfx_frame **frame);
cushare_status cs_gfx_reader_get_connection(cs_gfx_endpoint *reader,
                                            cushare_connection *connection);

cushare_status cs_gfx_writer_acquire(cs_gfx_endpoint *writer, const cushare_image *image,
                                     int64_t timeout_ms, cs_gfx_frame **frame);
cushare_status cs_gfx_writer_flush(cs_gfx_endpoint *writer, int64_t timeout_ms);
cushare_writer *cs_gfx_writer_core(const cs_gfx_endpoint *writer);

#endif
