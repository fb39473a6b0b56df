/* Contexts, and the calls that need nothing more. */
#include "suite.h"

#include "cuda/driver.h"

#include <cjson/cJSON.h>

static cushare_context_info info_of(cushare_context *context) {
    cushare_context_info info = EMPTY(cushare_context_info);
    CHECK_OK(cushare_context_get_info(context, &info));
    return info;
}

static void *current_cuda_context(void) {
    void *context = NULL;
    CHECK_CUDA(cs_cu.cuCtxGetCurrent(&context));
    return context;
}

static void constants(void) {
    CHECK_TEXT(cushare_version(), TEST_QUOTE(CUSHARE_VERSION_MAJOR) "." TEST_QUOTE(
                                      CUSHARE_VERSION_MINOR) "." TEST_QUOTE(CUSHARE_VERSION_PATCH));
    CHECK_TEXT(cushare_status_name(CUSHARE_TIMEOUT), "CUSHARE_TIMEOUT");
    CHECK_TEXT(cushare_status_name(CUSHARE_SYSTEM), "CUSHARE_SYSTEM");
    for (int status = 1; status <= CUSHARE_SYSTEM + 1; status++) {
        for (int other = 0; other < status; other++) {
            CHECK(strcmp(cushare_status_name((cushare_status)status),
                         cushare_status_name((cushare_status)other)) != 0);
        }
    }
    static const char *const names[] = {"vmm", "ipc", "mapped", "staged", "host"};
    uint32_t set = 0;
    for (size_t i = 0; i < CS_COUNT(names); i++) {
        CHECK_TEXT(cushare_transport_name((cushare_transport)(1 << i)), names[i]);
        CHECK_OK(cushare_transports_parse(names[i], &set));
        CHECK_EQUAL(set, 1 << i);
    }
    CHECK_TEXT(cushare_transport_name(CUSHARE_TRANSPORT_NONE), "none");
    CHECK_OK(cushare_transports_parse("host,vmm,mapped,ipc", &set));
    CHECK_EQUAL(set, CUSHARE_TRANSPORTS_ZERO_COPY);
    CHECK_FAILS(cushare_transports_parse("vmm,warp", &set), CUSHARE_INVALID_ARGUMENT, "warp");
}

static void use_the_host(void) {
    become(TEST_HOST);
    cushare_context_info info = info_of(me.context);
    CHECK(info.location == CUSHARE_LOCATION_HOST && info.device == -1 && !info.cuda_context);
    CHECK(!info.device_uuid[0] && !info.reason[0]);
    create_writer(2);
    open_reader(READ_ALL);
    put(1);
    get(1);
    check_cuda_not_loaded(0);
}

static void host_loads_no_cuda(void) {
    FINISH(test_start_fresh(use_the_host, 0, NULL));
}

static void choose_automatically(void) {
    cushare_context *context = NULL;
    CHECK_OK(cushare_context_create(NULL, &context));
    cushare_context_info info = info_of(context);
    cushare_context_close(context);
    cushare_context_options options =
        SIZED(cushare_context_options, .location = CUSHARE_LOCATION_DEVICE);
    if (test_argument() == CUSHARE_OK) {
        CHECK(info.location == CUSHARE_LOCATION_DEVICE && info.device == 0 && info.cuda_context);
        CHECK(info.device_name[0] && !info.reason[0] && !current_cuda_context());
        CHECK_TEXT(info.device_uuid, "GPU-");
        options.device = 99;
        CHECK_FAILS(cushare_context_create(&options, &context), CUSHARE_NO_DEVICE, "99");
        return;
    }
    const char *cause = HEAR(PARENT);
    CHECK_EQUAL(info.location, CUSHARE_LOCATION_HOST);
    CHECK_TEXT(info.reason, cause);
    CHECK_FAILS(cushare_context_create(&options, &context), (cushare_status)test_argument(), cause);
    CHECK(!context);
}

static void falls_to_the_host(const char *variable, cushare_status status, const char *cause) {
    const char *environment[] = {variable, NULL};
    test_peer *peer = test_start_fresh(choose_automatically, status, environment);
    test_tell(peer, cause);
    FINISH(peer);
}

static void best_available(void) {
    if (test_on(ON_MISMATCH)) {
        falls_to_the_host(NULL, CUSHARE_NO_DEVICE, "803");
    } else if (test_on(ON_EXCLUSIVE)) {
        become(0);
        falls_to_the_host(NULL, CUSHARE_DEVICE_BUSY, "compute mode");
    } else {
        FINISH(test_start_fresh(choose_automatically, CUSHARE_OK, NULL));
        falls_to_the_host("CUSHARE_DRIVER=no-such-driver", CUSHARE_NO_DEVICE, "no-such-driver");
        falls_to_the_host("CUDA_VISIBLE_DEVICES=-1", CUSHARE_NO_DEVICE, "NO_DEVICE");
    }
}

static void callers_own_cuda_context(void) {
    typedef int (*create)(void **, unsigned, int);
    test_peer *reader = start(GUEST);
    become(OWNER);
    void *own = NULL;
    CHECK_CUDA(((create)test_driver_function("cuCtxCreate_v2"))(&own, 0, 0));
    cushare_context *context = NULL;
    CHECK_OK(cushare_context_create(NULL, &context));
    CHECK(info_of(context).cuda_context == own);
    cushare_context_close(context);

    CHECK_CUDA(cs_cu.cuCtxPopCurrent(&own));
    void *primary = current_cuda_context();
    cushare_context_options options =
        SIZED(cushare_context_options, .location = CUSHARE_LOCATION_DEVICE, .cuda_context = own);
    CHECK_OK(cushare_context_create(&options, &context));
    CHECK(info_of(context).cuda_context == own && own != primary);
    cushare_writer *writer = NULL;
    CHECK_OK(cushare_writer_create(context, test_name(), NULL, &writer));
    ASK(reader, open_reader, READ_ALL);
    const test_end *host = test_end_open(TEST_HOST, NULL);
    void *data = test_allocate(host, FRAME_BYTES);
    test_fill(host, data, FRAME_BYTES, 1 + FRAME_BYTES, NULL);
    CHECK_OK(cushare_writer_send(writer, data, FRAME_BYTES, NULL, NULL, PATIENT_MS));
    ASK(reader, get, 1);
    DISMISS(reader);
    CHECK_OK(cushare_writer_close(writer));
    cushare_context_close(context);
    CHECK(current_cuda_context() == primary);
    CHECK_CUDA(((int (*)(void *))test_driver_function("cuCtxDestroy_v2"))(own));
}

static void copies_and_streams(void) {
    become(OWNER);
    const test_end *host = test_end_open(TEST_HOST, NULL);
    void *source = test_allocate(host, FRAME_BYTES);
    void *first = test_allocate(me.end, FRAME_BYTES);
    void *second = test_allocate(me.end, FRAME_BYTES);
    test_fill(host, source, FRAME_BYTES, 3, NULL);
    CHECK_OK(cushare_copy(me.context, first, source, FRAME_BYTES, me.stream));
    CHECK_PATTERN(me.end, first, FRAME_BYTES, 3);

    cushare_stream earlier = test_stream(me.end);
    if (earlier) {
        test_gate_close(earlier);
    }
    test_fill(me.end, first, FRAME_BYTES, 4, earlier);
    CHECK_OK(cushare_stream_order(me.context, me.stream, earlier));
    CHECK_OK(cushare_copy(me.context, second, first, FRAME_BYTES, me.stream));
    if (earlier) {
        CHECK_FAILS(cushare_stream_synchronize(me.context, me.stream, BRIEF_MS), CUSHARE_TIMEOUT,
                    "stream");
    }
    test_gate_open();
    CHECK_OK(cushare_copy(me.context, source, second, FRAME_BYTES, me.stream));
    CHECK_OK(cushare_stream_synchronize(me.context, me.stream, PATIENT_MS));
    CHECK_PATTERN(host, source, FRAME_BYTES, 4);
}

static const char *text_of(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItem(object, key));
    CHECK(text);
    return text;
}

static int64_t number_of(const cJSON *object, const char *key) {
    CHECK(cJSON_IsNumber(cJSON_GetObjectItem(object, key)));
    return (int64_t)cJSON_GetNumberValue(cJSON_GetObjectItem(object, key));
}

static cJSON *parse_and_free(char *text) {
    cJSON *json = cJSON_Parse(text);
    cushare_free(text);
    CHECK_EQUAL(number_of(json, "schema"), 1);
    return json;
}

static void list(void) {
    static const char odd_name[] = "\"odd\"\\\n\xc3\xa9";
    test_peer *writer = start(NOWHERE);
    ASK(writer, become_in_directory, OWNER);
    become_in_directory(GUEST);
    ASK(writer, create_writer, 2);
    open_reader(READ_LATEST);
    ASK(writer, put, 3);
    ASK(writer, flush, 0);
    get_number(3);
    create_buffer(0);
    CHECK_OK(cushare_buffer_share(me.buffer, odd_name));

    char *text = NULL;
    CHECK_OK(cushare_list(me.context, PATIENT_MS, &text));
    cJSON *json = parse_and_free(text);
    const cJSON *entries = cJSON_GetObjectItem(json, "entries");
    CHECK_EQUAL(cJSON_GetArraySize(entries), 2);
    CHECK_EQUAL(number_of(json, "unanswered"), 0);
    int first_is_buffer = strcmp(text_of(cJSON_GetArrayItem(entries, 0), "kind"), "buffer") == 0;
    const cJSON *channel = cJSON_GetArrayItem(entries, first_is_buffer);
    const cJSON *buffer = cJSON_GetArrayItem(entries, !first_is_buffer);
    CHECK_TEXT(text_of(channel, "kind"), "channel");
    CHECK_TEXT(text_of(channel, "name"), test_name());
    CHECK_TEXT(text_of(channel, "transport"), test_current_setup()->name);
    CHECK_EQUAL(number_of(channel, "pid"), test_pid(writer));
    CHECK_EQUAL(number_of(channel, "readers"), 1);
    CHECK_EQUAL(number_of(channel, "dropped"), 2);
    CHECK_TEXT(text_of(buffer, "name"), odd_name);
    CHECK_EQUAL(number_of(buffer, "bytes"), BUFFER_BYTES);
    cJSON_Delete(json);

    close_buffer(0);
    test_stop(writer);
    CHECK_OK(cushare_list(me.context, BRIEF_MS, &text));
    json = parse_and_free(text);
    CHECK_EQUAL(cJSON_GetArraySize(cJSON_GetObjectItem(json, "entries")), 0);
    CHECK_EQUAL(number_of(json, "unanswered"), 1);
    cJSON_Delete(json);
    test_resume(writer);
    DISMISS(writer);
}

static void run_probe(void) {
    char *text = NULL;
    CHECK_OK(cushare_probe(NULL, &text));
    cJSON *json = parse_and_free(text);
    CHECK_TEXT(text_of(json, "selected"), cushare_transport_name(test_current_setup()->transport));
    cJSON_Delete(json);
    check_cuda_not_loaded(0);
}

static void probe(void) {
    test_need_tools();
    FINISH(test_start_fresh(run_probe, 0, NULL));
}

const test_case context_cases[] = {
    {"context/constants", constants, ON_HOST},
    {"context/host-loads-no-cuda", host_loads_no_cuda, ON_HOST},
    {"context/best-available", best_available, ON_LINUX | ON_MISMATCH | ON_EXCLUSIVE},
    {"context/callers-own", callers_own_cuda_context, ON_DEVICES},
    {"context/copies-and-streams", copies_and_streams, ON_HOST | ON_VMM},
    {"context/list", list, ON_HOST | ON_VMM | ON_STAGED},
    {"context/probe", probe, ON_LINUX | ON_ERROR_801},
    {NULL},
};
