#include "transfer.h"
#include "address.h"

#include <dlfcn.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

/* Not every kind of UCX's work wakes a sleeper, so one with frames under way only naps. */
enum { BUSY_NAP_MS = 1, IDLE_NAP_MS = 100 };
#define CLOSING_NS (1000 * MILLISECOND)

typedef struct flight {
    void *request; /* NULL once it is over */
    uint64_t bytes;
    bool is_short;
} flight;

struct transfer {
    control *link;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    int events;
    ucs_status_t failure;
    bool is_puller;
    ucs_memory_type_t memory_type;
    uint64_t first_tag;
    uint64_t begun;
    uint64_t finished;
    flight flights[WINDOW];
    char transports[256];
};

static cushare_status check(const char *what, ucs_status_t status) {
    return status == UCS_OK
               ? CUSHARE_OK
               : fail(CUSHARE_PEER_LOST, "UCX could not %s: %s", what, ucs_status_string(status));
}

static cushare_status start_ucx(transfer *self, ucp_config_t *config) {
    char devices[ADDRESS_TEXT_BYTES];
    if (!getenv("UCX_NET_DEVICES")) {
        TRY(address_devices(control_socket(self->link), devices));
        TRY(check("keep to one interface", ucp_config_modify(config, "NET_DEVICES", devices)));
    }
    const ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    return check("start", ucp_init(&parameters, config, &self->context));
}

cushare_status transfer_open(control *link, transfer **self) {
    *self = calloc(1, sizeof **self);
    if (!*self) {
        return fail_memory();
    }
    (*self)->link = link;
    ucp_config_t *config;
    TRY(check("read its settings", ucp_config_read(NULL, NULL, &config)));
    cushare_status status = start_ucx(*self, config);
    ucp_config_release(config);
    return status;
}

bool transfer_takes_gpu_memory(const transfer *self) {
    ucp_context_attr_t facts = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    return ucp_context_query(self->context, &facts) == UCS_OK &&
           (facts.memory_types >> UCS_MEMORY_TYPE_CUDA & 1);
}

/* UCX works in the thread's current CUDA context, and cushare leaves that as it finds it. */
static cushare_status use_memory_of(transfer *self, cushare_context *context) {
    cushare_context_info info = {.struct_size = sizeof info};
    TRY(cushare_context_get_info(context, &info));
    self->memory_type = info.cuda_context ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    void *driver = info.cuda_context ? dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) : NULL;
    int (*set_current)(void *) = NULL;
    *(void **)&set_current = driver ? dlsym(driver, "cuCtxSetCurrent") : NULL;
    if (info.cuda_context && (!set_current || set_current(info.cuda_context) != 0)) {
        return fail(CUSHARE_CUDA, "cannot give UCX the CUDA context; use --device host");
    }
    return CUSHARE_OK;
}

static cushare_status send_address(transfer *self) {
    ucp_address_t *address;
    size_t bytes;
    TRY(check("give its address", ucp_worker_get_address(self->worker, &address, &bytes)));
    cushare_status status =
        control_send(self->link, (message){MESSAGE_ADDRESS, (uint32_t)bytes, self->first_tag, 0,
                                           (const char *)address});
    ucp_worker_release_address(self->worker, address);
    return status;
}

static void on_failure(void *argument, ucp_ep_h endpoint, ucs_status_t status) {
    (void)endpoint;
    ((transfer *)argument)->failure = status;
}

/* From lines such as "lane[0]:  1:tcp/lo.0 md[1] ...", the one source that every version has. */
static void note_transports(transfer *self) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&text, &bytes);
    if (stream) {
        ucp_ep_print_info(self->endpoint, stream);
        (void)fclose(stream);
    }
    for (const char *at = text ? strstr(text, "lane[") : NULL; at; at = strstr(at + 1, "lane[")) {
        char name[64];
        size_t used = strlen(self->transports);
        if (sscanf(at, "lane[%*[0-9]]: %*[0-9]:%63[^ \n]", name) == 1) {
            *(strrchr(name, '.') ? strrchr(name, '.') : strchr(name, '\0')) = '\0';
            if (!strstr(self->transports, name)) {
                (void)snprintf(self->transports + used, sizeof self->transports - used, "%s%s",
                               used ? ", " : "", name);
            }
        }
    }
    free(text);
}

cushare_status transfer_connect(transfer *self, bool is_puller, cushare_context *context) {
    const ucp_worker_params_t alone = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                       .thread_mode = UCS_THREAD_MODE_SINGLE};
    message theirs;
    TRY(use_memory_of(self, context));
    TRY(check("make a worker", ucp_worker_create(self->context, &alone, &self->worker)));
    TRY(check("wait for events", ucp_worker_get_efd(self->worker, &self->events)));
    self->is_puller = is_puller;
    if (is_puller) {
        /* Whoever else reaches UCX's port cannot guess it. */
        randombytes_buf(&self->first_tag, sizeof self->first_tag);
        TRY(send_address(self));
    }
    TRY(control_expect(self->link, MESSAGE_ADDRESS, &theirs));
    const ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                        .address = (const ucp_address_t *)theirs.body,
                                        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                        .err_handler = {on_failure, self}};
    TRY(check("reach the other side", ucp_ep_create(self->worker, &parameters, &self->endpoint)));
    note_transports(self);
    self->first_tag = is_puller ? self->first_tag : theirs.first;
    return is_puller ? CUSHARE_OK : send_address(self);
}

const char *transfer_transports(const transfer *self) {
    return self->transports[0] ? self->transports : "an unnamed transport";
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *facts,
                        void *argument) {
    flight *frame = argument;
    (void)request;
    frame->is_short = status == UCS_OK && facts->length != frame->bytes;
}

cushare_status transfer_begin(transfer *self, void *data, uint64_t bytes) {
    flight *frame = &self->flights[self->begun % WINDOW];
    ucp_tag_t tag = self->first_tag + self->begun++;
    ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                      .memory_type = self->memory_type};
    *frame = (flight){.bytes = bytes};
    if (self->is_puller) {
        parameters.op_attr_mask |=
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        parameters.cb.recv = on_received;
        parameters.user_data = frame;
    }
    ucs_status_ptr_t request =
        self->is_puller ? ucp_tag_recv_nbx(self->worker, data, bytes, tag, UINT64_MAX, &parameters)
                        : ucp_tag_send_nbx(self->endpoint, data, bytes, tag, &parameters);
    frame->request = UCS_PTR_IS_PTR(request) ? request : NULL;
    return UCS_PTR_IS_ERR(request) ? check("move a frame", UCS_PTR_STATUS(request)) : CUSHARE_OK;
}

cushare_status transfer_progress(transfer *self, uint64_t *finished) {
    /* Bounded, so that a finished frame does not wait for those behind it. */
    for (int turn = 0; turn < 16 && ucp_worker_progress(self->worker); turn++) {
    }
    for (; self->finished < self->begun; self->finished++) {
        flight *frame = &self->flights[self->finished % WINDOW];
        ucs_status_t status = frame->request ? ucp_request_check_status(frame->request) : UCS_OK;
        if (status == UCS_INPROGRESS) {
            break;
        }
        TRY(check("move a frame", frame->is_short ? UCS_ERR_MESSAGE_TRUNCATED : status));
        if (frame->request) {
            ucp_request_free(frame->request);
            frame->request = NULL;
        }
    }
    *finished = self->finished;
    /* With nothing under way, the control connection says better why the other side has gone. */
    return self->finished < self->begun ? check("keep the link", self->failure) : CUSHARE_OK;
}

void transfer_wait(transfer *self, cushare_waitable *waitable) {
    intptr_t pollable = -1;
    bool naps = self->finished < self->begun ||
                (waitable && cushare_waitable_get_pollable(waitable, &pollable) != CUSHARE_OK);
    struct pollfd sources[] = {{self->events, POLLIN, 0},
                               {control_socket(self->link), POLLIN, 0},
                               {(int)pollable, POLLIN, 0}};
    if (ucp_worker_arm(self->worker) != UCS_ERR_BUSY) {
        poll(sources, 3, naps ? BUSY_NAP_MS : IDLE_NAP_MS);
    }
}

static void finish_request(transfer *self, void *request, uint64_t deadline) {
    if (UCS_PTR_IS_PTR(request)) {
        while (ucp_request_check_status(request) == UCS_INPROGRESS && cushare_now_ns() < deadline) {
            ucp_worker_progress(self->worker);
        }
        ucp_request_free(request);
    }
}

void transfer_close(transfer *self) {
    if (!self) {
        return;
    }
    const ucp_request_param_t by_force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                          .flags = UCP_EP_CLOSE_FLAG_FORCE};
    uint64_t deadline = cushare_now_ns() + CLOSING_NS;
    if (self->endpoint) {
        finish_request(self, ucp_ep_close_nbx(self->endpoint, &by_force), deadline);
    }
    for (size_t i = 0; i < WINDOW; i++) {
        if (self->flights[i].request) {
            ucp_request_cancel(self->worker, self->flights[i].request);
            finish_request(self, self->flights[i].request, deadline);
        }
    }
    if (self->worker) {
        ucp_worker_destroy(self->worker);
    }
    if (self->context) {
        ucp_cleanup(self->context);
    }
    free(self);
}
