/* Frames on UCX. Each is one tagged message, straight from or into its slot. UCX opens ports of its
 * own, with no authentication, so this is only for a network that the user trusts. */
#include "address.h"
#include "transfer.h"

#include <dlfcn.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

/* Not every kind of UCX's work wakes a sleeper, so one with frames under way only naps. */
enum { BUSY_NAP_MS = 1 };
#define CLOSING_NS (1000 * MILLISECOND)
/* A frame that moves more slowly than 100 kB a second is taken to be stuck. */
#define SLOWEST_NS_A_BYTE 10000

typedef struct flight {
    void *request; /* NULL once it is over */
    uint64_t bytes;
    bool is_short;
} flight;

typedef struct ucx_transfer {
    transfer shared;
    connection *link;
    uint64_t silence_ns;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    int events;
    ucs_status_t failure;
    bool is_puller;
    ucs_memory_type_t memory_type;
    uint64_t first_tag;
    uint64_t begun;
    uint64_t moved_at; /* when the oldest frame under way became that */
    flight flights[WINDOW];
} ucx_transfer;

static cushare_status check(const char *what, ucs_status_t status) {
    return status == UCS_OK ? CUSHARE_OK
                            : tool_fail(CUSHARE_PEER_LOST, "UCX could not %s: %s", what,
                                        ucs_status_string(status));
}

static cushare_status start_ucx(ucx_transfer *self, ucp_config_t *config) {
    char devices[ADDRESS_TEXT_BYTES];
    if (!getenv("UCX_NET_DEVICES")) {
        TOOL_TRY(address_devices(connection_socket(self->link), devices));
        TOOL_TRY(check("keep to one interface", ucp_config_modify(config, "NET_DEVICES", devices)));
    }
    const ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    TOOL_TRY(check("start", ucp_init(&parameters, config, &self->context)));
    ucp_context_attr_t facts = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    self->shared.takes_gpu_memory = ucp_context_query(self->context, &facts) == UCS_OK &&
                                    (facts.memory_types >> UCS_MEMORY_TYPE_CUDA & 1);
    return CUSHARE_OK;
}

/* UCX works in the thread's current CUDA context, and cushare leaves that as it finds it. */
static cushare_status use_memory_of(ucx_transfer *self, cushare_context *context) {
    cushare_context_info info = {.struct_size = sizeof info};
    TOOL_TRY(cushare_context_get_info(context, &info));
    self->memory_type = info.cuda_context ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    void *driver = info.cuda_context ? dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) : NULL;
    int (*set_current)(void *) = NULL;
    *(void **)&set_current = driver ? dlsym(driver, "cuCtxSetCurrent") : NULL;
    if (info.cuda_context && (!set_current || set_current(info.cuda_context) != 0)) {
        return tool_fail(CUSHARE_CUDA, "cannot give UCX the CUDA context; use --device host");
    }
    return CUSHARE_OK;
}

static cushare_status send_address(ucx_transfer *self) {
    ucp_address_t *address;
    size_t bytes;
    TOOL_TRY(check("give its address", ucp_worker_get_address(self->worker, &address, &bytes)));
    cushare_status status =
        connection_send(self->link, (message){MESSAGE_ADDRESS, .first_tag = self->first_tag,
                                              (const char *)address, (uint32_t)bytes});
    ucp_worker_release_address(self->worker, address);
    return status;
}

static void on_failure(void *argument, ucp_ep_h endpoint, ucs_status_t status) {
    (void)endpoint;
    ((ucx_transfer *)argument)->failure = status;
}

/* The transports are read from lines such as "lane[0]:  1:tcp/lo.0 md[1] ...", since those are the
 * one source that every version of UCX has. */
static void note_transports(ucx_transfer *self) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&text, &bytes);
    if (stream) {
        ucp_ep_print_info(self->endpoint, stream);
        (void)fclose(stream);
    }
    for (const char *at = text ? strstr(text, "lane[") : NULL; at; at = strstr(at + 1, "lane[")) {
        char name[64];
        size_t used = strlen(self->shared.name);
        if (sscanf(at, "lane[%*[0-9]]: %*[0-9]:%63[^ \n]", name) == 1) {
            *(strrchr(name, '.') ? strrchr(name, '.') : strchr(name, '\0')) = '\0';
            if (!strstr(self->shared.name, name)) {
                (void)snprintf(self->shared.name + used, sizeof self->shared.name - used, "%s%s",
                               used > strlen("UCX") ? ", " : " ", name);
            }
        }
    }
    free(text);
}

static cushare_status connect_ucx(transfer *shared, cushare_context *context) {
    ucx_transfer *self = (ucx_transfer *)shared;
    const ucp_worker_params_t alone = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                       .thread_mode = UCS_THREAD_MODE_SINGLE};
    message theirs;
    TOOL_TRY(use_memory_of(self, context));
    TOOL_TRY(check("make a worker", ucp_worker_create(self->context, &alone, &self->worker)));
    TOOL_TRY(check("wait for events", ucp_worker_get_efd(self->worker, &self->events)));
    if (self->is_puller) {
        /* A random tag keeps a stray message of an earlier connection from passing for a frame. */
        (void)RAND_bytes((unsigned char *)&self->first_tag, sizeof self->first_tag);
        TOOL_TRY(send_address(self));
    }
    TOOL_TRY(connection_expect(self->link, MESSAGE_ADDRESS, &theirs));
    const ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                        .address = (const ucp_address_t *)theirs.body,
                                        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                        .err_handler = {on_failure, self}};
    TOOL_TRY(
        check("reach the other side", ucp_ep_create(self->worker, &parameters, &self->endpoint)));
    note_transports(self);
    self->first_tag = self->is_puller ? self->first_tag : theirs.first_tag;
    return self->is_puller ? CUSHARE_OK : send_address(self);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *facts,
                        void *argument) {
    flight *frame = argument;
    (void)request;
    frame->is_short = status == UCS_OK && facts->length != frame->bytes;
}

static cushare_status begin(transfer *shared, void *data, uint64_t bytes) {
    ucx_transfer *self = (ucx_transfer *)shared;
    self->moved_at = self->begun == shared->finished ? cushare_now_ns() : self->moved_at;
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

/* Only a puller can tell that a frame is stuck, since a sender also waits while the puller has no
 * room. */
static cushare_status check_moving(const ucx_transfer *self) {
    uint64_t bytes = self->flights[self->shared.finished % WINDOW].bytes;
    if (self->is_puller &&
        cushare_now_ns() - self->moved_at > self->silence_ns + bytes * SLOWEST_NS_A_BYTE) {
        return tool_fail(
            CUSHARE_PEER_LOST,
            "the other side answers, but no frame comes; a firewall may be closed to UCX's ports");
    }
    return check("keep the link", self->failure);
}

static cushare_status advance(transfer *shared) {
    ucx_transfer *self = (ucx_transfer *)shared;
    /* The turns are limited, so that a finished frame does not wait for those behind it. */
    for (int turn = 0; turn < 16 && ucp_worker_progress(self->worker); turn++) {
    }
    for (; self->shared.finished < self->begun; self->shared.finished++) {
        flight *frame = &self->flights[self->shared.finished % WINDOW];
        ucs_status_t status = frame->request ? ucp_request_check_status(frame->request) : UCS_OK;
        if (status == UCS_INPROGRESS) {
            break;
        }
        TOOL_TRY(check("move a frame", frame->is_short ? UCS_ERR_MESSAGE_TRUNCATED : status));
        if (frame->request) {
            ucp_request_free(frame->request);
            frame->request = NULL;
        }
        self->moved_at = cushare_now_ns();
    }
    /* With nothing under way, the TLS connection says better why the other side has gone. */
    return shared->finished < self->begun ? check_moving(self) : CUSHARE_OK;
}

static uint64_t prepare_to_sleep(transfer *shared, watch *own) {
    ucx_transfer *self = (ucx_transfer *)shared;
    *own = (watch){self->events, UV_READABLE};
    return ucp_worker_arm(self->worker) == UCS_ERR_BUSY ? 0
           : shared->finished < self->begun             ? BUSY_NAP_MS
                                                        : NAP_MS;
}

static void finish_request(ucx_transfer *self, void *request, uint64_t deadline) {
    if (UCS_PTR_IS_PTR(request)) {
        while (ucp_request_check_status(request) == UCS_INPROGRESS && cushare_now_ns() < deadline) {
            ucp_worker_progress(self->worker);
        }
        ucp_request_free(request);
    }
}

static void close_ucx(transfer *shared) {
    ucx_transfer *self = (ucx_transfer *)shared;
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

cushare_status transfer_check_ucx(void) {
    return CUSHARE_OK;
}

cushare_status transfer_open_ucx(const bridge_options *options, connection *link, bool is_puller,
                                 transfer **self) {
    ucx_transfer *made = malloc(sizeof *made);
    *self = (transfer *)made;
    if (!made) {
        return tool_fail_memory();
    }
    *made = (ucx_transfer){{connect_ucx, begin, advance, prepare_to_sleep, close_ucx,
                            .held_frames = WINDOW, .frames_ahead = WINDOW, .name = "UCX"},
                           link,
                           options->silence_ns,
                           .is_puller = is_puller};
    /* UCX's own segments, of 8 KiB, can hold TCP to a quarter of its rate. */
    (void)setenv("UCX_TCP_TX_SEG_SIZE", "256k", 0);
    (void)setenv("UCX_TCP_RX_SEG_SIZE", "256k", 0);
    ucp_config_t *config;
    TOOL_TRY(check("read its settings", ucp_config_read(NULL, NULL, &config)));
    cushare_status status = start_ucx(made, config);
    ucp_config_release(config);
    return status;
}
