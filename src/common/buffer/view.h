/* A view is an address at which a buffer's versions appear, and the way that bytes get there. With
 * one copy, the handles that a context opens alike share one. With several, each has its own.
 *
 * Call these with the lock held. Those that take a deadline or a stream need the CUDA context to be
 * current, and may let go of the lock meanwhile. */
#ifndef CS_VIEW_H
#define CS_VIEW_H

#include "buffer/mirror.h"

typedef struct cs_view cs_view;

typedef enum cs_view_mode {
    CS_VIEW_DIRECT,   /* the address is the only copy's */
    CS_VIEW_REMAPPED, /* each copy is mapped there in turn */
    CS_VIEW_COPIED    /* it is memory of its own, which versions are copied to and from */
} cs_view_mode;

#define CS_NO_VERSION UINT64_MAX

/* The part that other files use. */
struct cs_view {
    cs_versions *versions;
    cs_view_mode mode;
    char *data;
    cs_choice choice;
    bool uses_mirrors;
    uint64_t shown;  /* the version that is there, as CS_PLACED(), or CS_NO_VERSION */
    uint32_t queued; /* its releases in the after-GPU queue */
    /* What each of the member's fences reaches when the view's last release behind it lands. */
    uint32_t fence_values[CS_RELEASE_FENCES];
    uint32_t fences_used; /* a bit for each */
};

cushare_status cs_view_open(cs_versions *versions, const cs_policy *policy,
                            cs_protection protection, uint64_t deadline, cs_view **view);
cs_view *cs_view_ref(cs_view *view);
/* Its memory goes at the next cs_views_collect() that finds it unused. */
void cs_view_unref(cs_view *view);
/* Once the member's GPU work is done. */
void cs_views_collect(cs_versions *versions);
/* Imports each copy now, if that could not be done after its owner had gone. */
void cs_views_import_copies(cs_versions *versions);
void cs_view_describe(const cs_view *view, cushare_connection *connection);

/* Whether the GPU work of its released reads and writes is done. */
cs_progress cs_view_is_unused(cs_view *view);
/* How far a version has come to where this view reads it. If it is IDLE and will stay so, *status
 * says why. */
cs_progress cs_view_reach(cs_view *view, uint64_t placed, cushare_status *status);
/* Waits for a version that nobody can write over meanwhile, and puts it at the view's address. */
cushare_status cs_view_show(cs_view *view, uint64_t placed, cs_waiter *waiter, uint64_t deadline);
/* The same, but with several copies the address is left for cs_view_begin_write(). */
cushare_status cs_view_fetch(cs_view *view, uint64_t placed, cs_waiter *waiter, uint64_t deadline);
/* Readies the view for writing a copy, with what cs_view_fetch() got unless that is CS_NO_VERSION.
 * Gives the memory that a COPIED view's bytes go to. */
cushare_status cs_view_begin_write(cs_view *view, uint32_t copy, uint64_t fetched,
                                   uint64_t deadline, const cs_import **target);

#endif
