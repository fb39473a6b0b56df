/* The records of an interprocess event, in memory that each of its processes maps. As in the real
 * driver, a record whose process is killed never completes, and its waiters stay stuck. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* Records on different streams complete in any order, so each has a word of its own. */
enum { WORDS = 8192 };

typedef struct shared_records {
    uint64_t id;
    uint32_t latest;           /* the number of the latest record; 0 if there was none */
    uint32_t completed[WORDS]; /* record n writes n to word n % WORDS */
} shared_records;

struct sim_records {
    shared_records *shared;
    os_object object; /* kept only by the event's creator */
    unsigned references;
};

typedef struct event_handle {
    uint64_t id;
    int64_t object;
    uint64_t process;
} event_handle;

static int map_records(sim_records **records, os_object object) {
    sim_records *mapped = malloc(sizeof *mapped);
    shared_records *shared = mapped != NULL ? os_map(object, sizeof *shared) : NULL;
    if (shared == NULL) {
        free(mapped);
        os_close(object);
        return SIM_OUT_OF_MEMORY;
    }
    *mapped = (sim_records){shared, object, 1};
    *records = mapped;
    return SIM_OK;
}

int sim_records_create(sim_records **records) {
    static uint64_t last_id;
    os_object object = os_memory_create(sizeof(shared_records), 0);
    SIM_TRY(object != OS_NO_OBJECT ? map_records(records, object) : SIM_OUT_OF_MEMORY);
    last_id = last_id != 0 ? last_id + 1 : sim_process_seed();
    (*records)->shared->id = last_id;
    return SIM_OK;
}

int sim_records_export(const sim_records *records, cs_cu_ipc_handle *handle) {
    if (records == NULL || records->object == OS_NO_OBJECT) {
        return SIM_INVALID_HANDLE;
    }
    event_handle given = {records->shared->id, records->object, os_process_id()};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &given, sizeof given);
    return SIM_OK;
}

int sim_records_open(sim_records **records, cs_cu_ipc_handle handle) {
    event_handle given;
    memcpy(&given, &handle, sizeof given);
    if (given.process == os_process_id()) {
        return SIM_INVALID_CONTEXT;
    }
    os_object object = os_memory_take((uint32_t)given.process, (os_object)given.object);
    if (object == OS_NO_OBJECT || map_records(records, object) != SIM_OK) {
        return SIM_INVALID_HANDLE;
    }
    sim_records_withdraw(*records);
    if ((*records)->shared->id != given.id) { /* it was destroyed, and its number has a new owner */
        sim_records_release(*records);
        return SIM_INVALID_HANDLE;
    }
    return SIM_OK;
}

void sim_records_withdraw(sim_records *records) {
    if (records->object != OS_NO_OBJECT) {
        os_close(records->object);
        records->object = OS_NO_OBJECT;
    }
}

void sim_records_retain(sim_records *records) {
    records->references++;
}

void sim_records_release(sim_records *records) {
    if (--records->references == 0) {
        os_unmap(records->shared, sizeof *records->shared);
        free(records);
    }
}

static sim_work work_on(sim_records *records, uint32_t number) {
    return (sim_work){.kind = SIM_POLL,
                      .records = records,
                      .to = (unsigned char *)&records->shared->completed[number % WORDS],
                      .value = number};
}

int sim_records_add(sim_records *records, sim_stream *stream) {
    uint32_t *latest = &records->shared->latest;
    uint32_t before = cs_load32(latest);
    while (!cs_replace32(latest, before, before + 1)) {
        before = cs_load32(latest);
    }
    sim_work work = work_on(records, before + 1);
    work.kind = SIM_STORE;
    return sim_queue_push(stream, &work);
}

sim_work sim_records_latest(sim_records *records) {
    return work_on(records, cs_load32(&records->shared->latest));
}
