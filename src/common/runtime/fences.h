/* Fences: words in a shared page that are set once the work queued on a stream is done. The
 * stream writes them where it can; elsewhere a local event and a thread do. All of this needs the
 * CUDA context to be current. */
#ifndef CS_FENCES_H
#define CS_FENCES_H

#include "runtime/context.h"

typedef struct cs_fences cs_fences;

/* `words` is page-aligned, and each 64 bytes of it end in a spare word. Close the fences
 * also after a failure. */
cushare_status cs_fences_open(cushare_context *context, void *words, size_t bytes,
                              cs_fences **fences);
/* On the reaper, once cs_fences_are_quiet(). Both take NULL. */
void cs_fences_close(cs_fences *fences);
/* Whether the library has nothing left to do on its own stream or with these words. */
bool cs_fences_are_quiet(const cs_fences *fences);

/* Whether the stream is known to have nothing queued, so that no fence is needed. Asking costs
 * less than a fence but is wasted on a busy stream, so after a no it asks only now and then, unless
 * told to ask `always`. */
bool cs_fences_can_skip(cs_fences *fences, void *stream, bool always);
cushare_status cs_fences_submit(cs_fences *fences, void *stream, uint32_t *word, uint32_t value);
/* Makes the stream wait until *word has reached `value`, or returns false if it cannot. Only an
 * interprocess event does this, since somebody must then set the word if its writer dies. */
bool cs_fences_enqueue_wait(const cs_fences *fences, void *stream, const uint32_t *word,
                            uint32_t value);

/* The side stream is the endpoint's own, for staging and for ordering. */
cushare_status cs_fences_make_side_stream(cs_fences *fences);
void *cs_fences_side_stream(const cs_fences *fences);
/* Makes the side stream wait for the work now queued on `stream`. */
cushare_status cs_fences_follow(cs_fences *fences, void *stream);

#endif
