/* Fences: words in a shared page that are set once the work queued on a stream is done. The
 * stream writes them where it can; elsewhere a local event and a thread do. No stream ever waits
 * for another process. All of this needs the CUDA context to be current. */
#ifndef CS_FENCES_H
#define CS_FENCES_H

#include "runtime/context.h"

typedef struct cs_fences {
    cushare_context *context;
    char *words;
    cs_cu_pointer device_words; /* 0 unless streams write them */
    bool is_registered;
    struct cs_completer *completer; /* otherwise */
    uint32_t with_completer;        /* fences that it has yet to set */
    uint32_t skip_idle_checks;
    void *side_stream; /* the endpoint's own, for staging; made on demand */
    void *event;
} cs_fences;

/* `words` is page-aligned, and each 64 bytes of it end in a spare word. */
cushare_status cs_fences_open(cs_fences *fences, cushare_context *context, void *words,
                              size_t bytes);
/* On the reaper, once cs_fences_are_quiet(). */
void cs_fences_close(cs_fences *fences);
/* Whether the library has nothing left to do on its own stream or with these words. */
bool cs_fences_are_quiet(const cs_fences *fences);

/* Whether the stream is known to have nothing queued, so that no fence is needed. Asking costs
 * less than a fence but is wasted on a busy stream, so after a no it asks only now and then. */
bool cs_fences_can_skip(cs_fences *fences, void *stream);
cushare_status cs_fences_submit(cs_fences *fences, void *stream, uint32_t *word, uint32_t value);

cushare_status cs_fences_make_side_stream(cs_fences *fences);
/* Makes the side stream wait for the work now queued on `stream`. */
cushare_status cs_fences_follow(cs_fences *fences, void *stream);

/* completer.c */
cushare_status cs_completer_get(cushare_context *context, struct cs_completer **completer);
cushare_status cs_completer_submit(cs_fences *fences, void *stream, uint32_t *word, uint32_t value);

#endif
