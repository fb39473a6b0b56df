/* Interprocess events. The program holds an ordinary event of the driver's, which stands for one of
 * cushare's and is never recorded. The tree of those is under the process-wide lock. */
#include "ipc/events.h"
#include "base/tree.h"
#include "hooks.h"

#include <stdlib.h>

typedef struct stand_in {
    cs_tree_node node; /* its key is the driver's event */
    cushare_ipc_event event;
} stand_in;

static cs_tree_node *stand_ins;
static uint32_t stand_in_count; /* atomic; most programs have none, and then take no lock */

static stand_in *find_stand_in(const void *event) {
    if (!cs_load32(&stand_in_count) || cs_ipc_is_inherited()) {
        return NULL;
    }
    cs_os_global_lock();
    cs_tree_node *node = cs_tree_at_or_below(stand_ins, cs_device_address(event));
    bool is_found = node && node->key == cs_device_address(event);
    cs_os_global_unlock();
    return is_found ? CS_CONTAINER(node, stand_in, node) : NULL;
}

/* NULL for an ordinary event. */
static cushare_ipc_event find(const void *event) {
    const stand_in *found = find_stand_in(event);
    return found ? found->event : NULL;
}

/* Takes over `ours`, also when it fails. */
static int add(void **event, cushare_ipc_event ours) {
    stand_in *made = malloc(sizeof *made);
    int result = made ? driver_cuEventCreate(event, CS_CU_EVENT_DISABLE_TIMING)
                      : CS_CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CS_CUDA_SUCCESS) {
        free(made);
        cushare_ipc_event_destroy(ours);
        return result;
    }
    made->event = ours;
    cs_os_global_lock();
    cs_tree_insert(&stand_ins, &made->node, cs_device_address(*event));
    cs_os_global_unlock();
    cs_add32(&stand_in_count, 1);
    return CS_CUDA_SUCCESS;
}

static void remove_locked(stand_in *removed) {
    cs_tree_remove(&stand_ins, &removed->node);
    cs_add32(&stand_in_count, -1);
    free(removed);
}

void forget_events(const cs_ipc_context *context) {
    cs_os_global_lock();
    for (cs_tree_node *node = cs_tree_at_or_below(stand_ins, UINT64_MAX); node;) {
        stand_in *found = CS_CONTAINER(node, stand_in, node);
        node = cs_tree_at_or_below(stand_ins, node->key - 1);
        if (cs_ipc_event_context(found->event) == context) {
            remove_locked(found);
        }
    }
    cs_os_global_unlock();
}

int hook_cuEventCreate(void **event, unsigned flags) {
    const unsigned needed = CS_CU_EVENT_INTERPROCESS | CS_CU_EVENT_DISABLE_TIMING;
    cushare_ipc_event ours = NULL;
    if (event && (flags & needed) == needed && mended_context() &&
        explained("cuEventCreate leaves an event to the driver",
                  cushare_ipc_event_create_with_flags(&ours, flags)) == CS_CUDA_SUCCESS) {
        return add(event, ours);
    }
    return driver_cuEventCreate(event, flags);
}

int hook_cuEventDestroy_v2(void *event) {
    stand_in *found = find_stand_in(event);
    if (found) {
        cushare_ipc_event ours = found->event;
        cs_os_global_lock();
        remove_locked(found);
        cs_os_global_unlock();
        cushare_ipc_event_destroy(ours);
    }
    return driver_cuEventDestroy_v2(event);
}

int hook_cuIpcGetEventHandle(cushare_ipc_event_handle *handle, void *event) {
    cushare_ipc_event ours = find(event);
    return ours ? cushare_ipc_get_event_handle(handle, ours)
                : driver_cuIpcGetEventHandle(handle, event);
}

int hook_cuIpcOpenEventHandle(void **event, cushare_ipc_event_handle handle) {
    cs_ticket ticket;
    cushare_ipc_event ours = NULL;
    if (!event || !cs_ticket_from_handle(handle.reserved, &ticket)) {
        return driver_cuIpcOpenEventHandle(event, handle);
    }
    int result = prepare_to_open();
    if (result == CS_CUDA_SUCCESS) {
        result = explained("cuIpcOpenEventHandle", cushare_ipc_open_event_handle(&ours, handle));
    }
    return result == CS_CUDA_SUCCESS ? add(event, ours) : result;
}

/* == Recording and waiting == */

/* The one flag that these calls have is for graphs, which cushare_ipc_event_record() refuses. */
static int record(cushare_ipc_event ours, void *stream) {
    return explained("cuEventRecord", cushare_ipc_event_record(ours, stream));
}

int hook_cuEventRecord(void *event, void *stream) {
    cushare_ipc_event ours = find(event);
    return ours ? record(ours, stream) : driver_cuEventRecord(event, stream);
}

int hook_cuEventRecord_ptsz(void *event, void *stream) {
    cushare_ipc_event ours = find(event);
    return ours ? record(ours, per_thread(stream)) : driver_cuEventRecord_ptsz(event, stream);
}

int hook_cuEventRecordWithFlags(void *event, void *stream, unsigned flags) {
    cushare_ipc_event ours = find(event);
    return ours ? record(ours, stream) : driver_cuEventRecordWithFlags(event, stream, flags);
}

int hook_cuEventRecordWithFlags_ptsz(void *event, void *stream, unsigned flags) {
    cushare_ipc_event ours = find(event);
    return ours ? record(ours, per_thread(stream))
                : driver_cuEventRecordWithFlags_ptsz(event, stream, flags);
}

static int enqueue_wait(void *stream, cushare_ipc_event ours) {
    return explained("cuStreamWaitEvent", cs_ipc_error(cs_ipc_event_enqueue_wait(ours, stream)));
}

int hook_cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
    cushare_ipc_event ours = find(event);
    return ours ? enqueue_wait(stream, ours) : driver_cuStreamWaitEvent(stream, event, flags);
}

int hook_cuStreamWaitEvent_ptsz(void *stream, void *event, unsigned flags) {
    cushare_ipc_event ours = find(event);
    return ours ? enqueue_wait(per_thread(stream), ours)
                : driver_cuStreamWaitEvent_ptsz(stream, event, flags);
}

int hook_cuEventQuery(void *event) {
    cushare_ipc_event ours = find(event);
    return ours ? explained("cuEventQuery", cushare_ipc_event_query(ours))
                : driver_cuEventQuery(event);
}

int hook_cuEventSynchronize(void *event) {
    cushare_ipc_event ours = find(event);
    return ours ? explained("cuEventSynchronize", cushare_ipc_event_synchronize(ours))
                : driver_cuEventSynchronize(event);
}

/* == Calls that would use the stand-in, and so order nothing == */

int hook_cuCtxWaitEvent(void *context, void *event) {
    return find(event) ? hook_cuEventSynchronize(event) : driver_cuCtxWaitEvent(context, event);
}

static int refuse(const char *call) {
    cs_set_error("an interprocess event works only with streams here; use cuEventRecord and "
                 "cuStreamWaitEvent, outside any graph");
    return explained(call, CS_CUDA_ERROR_NOT_SUPPORTED);
}

int hook_cuCtxRecordEvent(void *context, void *event) {
    return find(event) ? refuse("cuCtxRecordEvent") : driver_cuCtxRecordEvent(context, event);
}

int hook_cuGraphAddEventRecordNode(void **node, void *graph, void *const *after, size_t count,
                                   void *event) {
    return find(event) ? refuse("cuGraphAddEventRecordNode")
                       : driver_cuGraphAddEventRecordNode(node, graph, after, count, event);
}

int hook_cuGraphAddEventWaitNode(void **node, void *graph, void *const *after, size_t count,
                                 void *event) {
    return find(event) ? refuse("cuGraphAddEventWaitNode")
                       : driver_cuGraphAddEventWaitNode(node, graph, after, count, event);
}
