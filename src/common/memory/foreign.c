/* The service lists a context's imports, so that it can retire those that outlast its last user.
 * Its lock covers the list, `calls`, `is_stopped` and each call of `retire`. */
#include "memory/foreign.h"

#include <stdlib.h>
#include <string.h>

typedef struct foreign_service {
    cs_service base;
    const cushare_importer *importer;
    uv_mutex_t application_lock;
    uv_mutex_t lock;
    uv_cond_t call_ended;
    cs_list imports;
    uint32_t calls; /* of the importer, under way */
    bool is_stopped;
} foreign_service;

struct cs_foreign {
    foreign_service *service;
    cs_list node; /* in the list while there is an object to retire */
    void *object;
};

static void retire_locked(cs_foreign *foreign) {
    if (!cs_list_is_empty(&foreign->node)) {
        cs_list_remove(&foreign->node);
        foreign->service->importer->retire(foreign->service->importer->user, foreign->object);
    }
}

/* Unlike other services it waits, though only for the application's own functions. */
static void stop(cs_service *service) {
    foreign_service *self = CS_CONTAINER(service, foreign_service, base);
    uv_mutex_lock(&self->lock);
    self->is_stopped = true;
    while (self->calls > 0) {
        uv_cond_wait(&self->call_ended, &self->lock);
    }
    CS_LIST_EACH(node, &self->imports) {
        retire_locked(CS_CONTAINER(node, cs_foreign, node));
    }
    uv_mutex_unlock(&self->lock);
}

static void destroy(cs_service *service) {
    foreign_service *self = CS_CONTAINER(service, foreign_service, base);
    uv_cond_destroy(&self->call_ended);
    uv_mutex_destroy(&self->lock);
    uv_mutex_destroy(&self->application_lock);
    free(self);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    foreign_service *made = calloc(1, sizeof *made);
    if (!made || uv_mutex_init(&made->application_lock) != 0) {
        free(made);
        return cs_fail_memory();
    }
    if (cs_cond_init(&made->call_ended, &made->lock) != CUSHARE_OK) {
        uv_mutex_destroy(&made->application_lock);
        free(made);
        return cs_fail_memory();
    }
    made->base = (cs_service){stop, destroy};
    made->importer = &context->settings.importer;
    cs_list_init(&made->imports);
    *service = &made->base;
    return CUSHARE_OK;
}

static cushare_status find_service(cushare_context *context, foreign_service **self) {
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_FOREIGN, create, &service));
    *self = CS_CONTAINER(service, foreign_service, base);
    return CUSHARE_OK;
}

cushare_status cs_foreign_get_lock(cushare_context *context, uv_mutex_t **lock) {
    foreign_service *self = NULL;
    CS_TRY(find_service(context, &self));
    *lock = &self->application_lock;
    return CUSHARE_OK;
}

static cushare_status begin_call(foreign_service *self) {
    uv_mutex_lock(&self->lock);
    bool is_stopped = self->is_stopped;
    self->calls += !is_stopped;
    uv_mutex_unlock(&self->lock);
    cs_set_error("the importer failed, and gave no reason");
    return is_stopped ? cs_fail(CUSHARE_CLOSED, "the context has been closed") : CUSHARE_OK;
}

/* `made` is an import to list, or NULL. */
static cushare_status end_call(foreign_service *self, cushare_status status, cs_foreign *made) {
    uv_mutex_lock(&self->lock);
    if (made && status == CUSHARE_OK) {
        cs_list_append(&self->imports, &made->node);
    }
    self->calls--;
    uv_cond_signal(&self->call_ended);
    uv_mutex_unlock(&self->lock);
    return status;
}

/* A service that was made after the last user had gone would never be stopped. */
static cushare_status find_live_service(cushare_context *context, foreign_service **self) {
    CS_TRY(find_service(context, self));
    return cs_context_has_users(context) ? CUSHARE_OK
                                         : cs_fail(CUSHARE_CLOSED, "the context has been closed");
}

cushare_status cs_foreign_import(cushare_context *context, const cs_memory_handle *memory,
                                 void *host, const cs_uuid *uuid, cs_foreign **foreign) {
    if (!host && memory->handle == CS_NO_HANDLE) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "this %s memory has no handle for another API",
                       memory->kind->name);
    }
    if (!cs_memory_handle_has_tail(memory)) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "this memory has no room for a trial");
    }
    foreign_service *self = NULL;
    CS_TRY(find_live_service(context, &self));
    cs_foreign *made = calloc(1, sizeof *made);
    *foreign = made;
    if (!made) {
        return cs_fail_memory();
    }
    made->service = self;
    cs_list_init(&made->node);
    cushare_segment segment = {sizeof segment, memory->size, host, host ? -1 : memory->handle};
    if (!host) {
        memcpy(segment.device_uuid, uuid->bytes, sizeof segment.device_uuid);
    }
    CS_TRY(begin_call(self));
    return end_call(self, self->importer->import(self->importer->user, &segment, &made->object),
                    made);
}

void cs_foreign_retire(cs_foreign **foreign) {
    if (*foreign) {
        uv_mutex_lock(&(*foreign)->service->lock);
        retire_locked(*foreign);
        uv_mutex_unlock(&(*foreign)->service->lock);
        free(*foreign);
        *foreign = NULL;
    }
}

void *cs_foreign_object(const cs_foreign *foreign) {
    return foreign->object;
}

cushare_status cs_foreign_read(const cs_foreign *foreign, uint64_t offset, void *bytes) {
    const cushare_importer *importer = foreign->service->importer;
    CS_TRY(begin_call(foreign->service));
    return end_call(foreign->service,
                    importer->read(importer->user, foreign->object, offset, bytes, CS_CANARY_BYTES),
                    NULL);
}

cushare_status cs_foreign_write(const cs_foreign *foreign, uint64_t offset, const void *bytes) {
    const cushare_importer *importer = foreign->service->importer;
    CS_TRY(begin_call(foreign->service));
    return end_call(
        foreign->service,
        importer->write(importer->user, foreign->object, offset, bytes, CS_CANARY_BYTES), NULL);
}
