#include "run.h"
#include "base/tool_path.h"

#include <stdlib.h>

enum { MAX_WORDS = 32, MAX_VARIABLES = 8, LIMIT_MS = 100000 };

typedef struct kept {
    struct kept *next;
    uint64_t aligned[];
} kept;

static kept *kept_memory;
static cJSON *kept_json;

static void *keep(size_t bytes) {
    kept *block = calloc(1, sizeof *block + bytes);
    CHECK(block);
    block->next = kept_memory;
    kept_memory = block;
    return block->aligned;
}

const char *text_of(const char *format, ...) {
    char text[2 * CS_PATH_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    return memcpy(keep(strlen(text) + 1), text, strlen(text) + 1);
}

const char *path_of(const char *name) {
    return text_of("%s/%s", test_directory(), name);
}

static int settle(int result, uv_fs_t *request) {
    uv_fs_req_cleanup(request);
    return result;
}

static uv_file open_file(const char *path, int flags) {
    uv_fs_t request;
    return settle(uv_fs_open(NULL, &request, path, flags, 0600, NULL), &request);
}

static uv_file create_file(const char *path) {
    uv_file file = open_file(path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC);
    CHECK(file >= 0);
    return file;
}

static void close_file(uv_file file) {
    uv_fs_t request;
    CHECK_EQUAL(settle(uv_fs_close(NULL, &request, file, NULL), &request), 0);
}

static void write_all(uv_file file, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        uv_fs_t request;
        uv_buf_t buffer = uv_buf_init((char *)(uintptr_t)bytes + done, (unsigned)(length - done));
        int count = settle(uv_fs_write(NULL, &request, file, &buffer, 1, -1, NULL), &request);
        CHECK(count > 0);
        done += (size_t)count;
    }
}

static size_t read_some(uv_file file, char *bytes, size_t size) {
    uv_fs_t request;
    uv_buf_t buffer = uv_buf_init(bytes, (unsigned)size);
    int count = settle(uv_fs_read(NULL, &request, file, &buffer, 1, -1, NULL), &request);
    CHECK(count >= 0);
    return (size_t)count;
}

void write_file(const char *path, const void *bytes, size_t length) {
    uv_file file = create_file(path);
    write_all(file, bytes, length);
    close_file(file);
}

int64_t file_size(const char *path) {
    uv_fs_t request;
    int64_t size = uv_fs_stat(NULL, &request, path, NULL) ? -1 : (int64_t)request.statbuf.st_size;
    uv_fs_req_cleanup(&request);
    return size;
}

const char *read_file(const char *path, size_t *length) {
    int64_t size = file_size(path);
    if (size < 0) {
        return NULL;
    }
    char *bytes = keep((size_t)size + 1);
    uv_file file = open_file(path, UV_FS_O_RDONLY);
    size_t count = read_some(file, bytes, (size_t)size);
    close_file(file);
    if (length) {
        *length = count;
    }
    return bytes;
}

const char *random_file(const char *name, size_t length) {
    unsigned char *bytes = malloc(length + 1);
    CHECK(bytes);
    uint64_t state = length;
    for (size_t i = 0; i < length; i++) {
        state = state * UINT64_C(6364136223846793005) + 1;
        bytes[i] = (unsigned char)(state >> 56);
    }
    write_file(path_of(name), bytes, length);
    free(bytes);
    return path_of(name);
}

bool same_files(const char *a, const char *b) {
    static char pieces[2][1 << 18];
    const uv_file files[2] = {open_file(a, UV_FS_O_RDONLY), open_file(b, UV_FS_O_RDONLY)};
    CHECK(files[0] >= 0 && files[1] >= 0);
    bool same = true;
    for (size_t count = 1; same && count > 0;) {
        count = read_some(files[0], pieces[0], sizeof pieces[0]);
        same = read_some(files[1], pieces[1], sizeof pieces[1]) == count &&
               memcmp(pieces[0], pieces[1], count) == 0;
    }
    close_file(files[0]);
    close_file(files[1]);
    return same;
}

const cJSON *parse_json(const char *text) {
    cJSON *json = cJSON_ParseWithOpts(text, NULL, true);
    if (!json || !cs_text_is_utf8(text)) {
        test_fail(TEST_HERE, "this is not JSON: %s", text);
    }
    kept_json = kept_json ? kept_json : cJSON_CreateArray();
    cJSON_AddItemToArray(kept_json, json);
    return json;
}

const cJSON *parse_line(const char *text) {
    const cJSON *json = parse_json(text);
    CHECK(strchr(text, '\n') == text + strlen(text) - 1);
    return json;
}

void check_same_text(const char *where, const char *got, const char *expected) {
    if (!got || strcmp(got, expected) != 0) {
        test_fail(where, "got \"%s\", expected \"%s\"", got ? got : "(nothing)", expected);
    }
}

const char *tool_path(const char *name) {
    char path[CS_PATH_BYTES];
    CHECK_OK(cs_tool_find(name, NULL, path, sizeof path));
    return text_of("%s", path);
}

static void on_exit_of(uv_process_t *process, int64_t code, int signal_number) {
    run *ended = CS_CONTAINER(process, run, process);
    ended->ended = true;
    ended->exit_code = signal_number ? -signal_number : (int)code;
    uv_close((uv_handle_t *)process, NULL);
}

static bool is_overridden(const char *name, const char *const *variables) {
    for (; *variables; variables++) {
        if (strncmp(*variables, name, strlen(name)) == 0 && (*variables)[strlen(name)] == '=') {
            return true;
        }
    }
    return false;
}

static char **environment_with(const char *const *variables) {
    uv_env_item_t *items;
    int count;
    CHECK_EQUAL(uv_os_environ(&items, &count), 0);
    const char **all = keep(((size_t)count + MAX_VARIABLES) * sizeof *all);
    size_t used = 0;
    for (; variables && variables[used]; used++) {
        CHECK(used + 3 < MAX_VARIABLES);
        all[used] = variables[used];
    }
    if (!is_overridden("CUSHARE_DIR", all)) {
        all[used++] = text_of("CUSHARE_DIR=%s", path_of("meet"));
    }
    /* The machine's own GPUs have nothing to do with simulated ones. */
    if (!test_on_real_gpu() && !is_overridden("CUSHARE_NVML", all)) {
        all[used++] = text_of("CUSHARE_NVML=%s", path_of("no-nvml"));
    }
    for (int i = 0; i < count; i++) {
        if (!is_overridden(items[i].name, all)) {
            all[used++] = text_of("%s=%s", items[i].name, items[i].value);
        }
    }
    uv_os_free_environ(items, count);
    return (char **)(uintptr_t)all;
}

static void open_streams(run *started, const run_options *options, uv_file streams[3]) {
    static int serial;
    serial++;
    started->out_path = path_of(text_of("%d.out", serial));
    started->err_path = path_of(text_of("%d.err", serial));
    write_file(started->out_path, "", 0);
    uv_file ends[2] = {-1, -1};
    if (options->input_pipe || options->output_pipe) {
        CHECK_EQUAL(uv_pipe(ends, 0, 0), 0);
        started->pipe = ends[options->input_pipe];
    }
    const char *nothing = path_of("nothing");
    if (file_size(nothing) < 0) {
        write_file(nothing, "", 0);
    }
    streams[0] =
        options->input_pipe
            ? ends[0]
            : open_file(options->input_path ? options->input_path : nothing, UV_FS_O_RDONLY);
    streams[1] = options->output_pipe ? ends[1]
                 : options->keeps_output
                     ? open_file(options->output_path, UV_FS_O_WRONLY)
                     : create_file(options->output_path ? options->output_path : started->out_path);
    streams[2] = create_file(started->err_path);
}

run *run_start(const run_options *options, const char *const *words) {
    static const run_options defaults;
    options = options ? options : &defaults;
    run *started = keep(sizeof *started);
    const char *argv[MAX_WORDS] = {strchr(words[0], '/') ? words[0] : tool_path(words[0])};
    for (size_t i = 1; words[i]; i++) {
        CHECK(i + 1 < MAX_WORDS);
        argv[i] = words[i];
    }
    uv_file streams[3];
    uv_stdio_container_t stdio[3];
    open_streams(started, options, streams);
    for (int i = 0; i < 3; i++) {
        stdio[i] = (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = streams[i]};
    }
    const uv_process_options_t how = {.exit_cb = on_exit_of,
                                      .file = argv[0],
                                      .args = (char **)(uintptr_t)argv,
                                      .env = environment_with(options->environment),
                                      .cwd = test_directory(),
                                      .stdio_count = 3,
                                      .stdio = stdio};
    CHECK_EQUAL(uv_spawn(uv_default_loop(), &started->process, &how), 0);
    for (int i = 0; i < 3; i++) {
        close_file(streams[i]);
    }
    return started;
}

void run_show(const run *finished) {
    const char *const streams[] = {finished->out, finished->err};
    for (size_t i = 0; i < CS_COUNT(streams); i++) {
        int lines = 0;
        for (const char *line = streams[i]; *line && lines < 300; lines++) {
            size_t length = strcspn(line, "\n");
            test_note("  | %.*s", (int)length, line);
            line += length + (line[length] != '\0');
        }
    }
}

run *run_finish(const char *where, run *started, int expected) {
    uint64_t deadline = cs_deadline(LIMIT_MS);
    bool in_time = true;
    while (!started->ended) {
        if (in_time && cushare_now_ns() > deadline) {
            in_time = false;
            (void)uv_process_kill(&started->process, SIGKILL);
        }
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
        uv_sleep(2);
    }
    started->out = read_file(started->out_path, NULL);
    started->err = read_file(started->err_path, NULL);
    /* A sanitizer's report also gives the exit code 1. */
    if (!in_time || (expected != ANY_EXIT && started->exit_code != expected) ||
        strstr(started->err, "LeakSanitizer") || strstr(started->err, "cuda_sim: ")) {
        run_show(started);
        test_fail(where, "%s with code %d, expected %d", in_time ? "ended" : "hung, and was killed",
                  started->exit_code, expected);
    }
    return started;
}

void run_write(run *started, const void *bytes, size_t length) {
    write_all(started->pipe, bytes, length);
}

void run_close_pipe(run *started) {
    close_file(started->pipe);
}

void run_kill(run *started) {
    CHECK_EQUAL(uv_process_kill(&started->process, SIGKILL), 0);
    ENDS(started, ANY_EXIT);
}

cushare_context *meeting_context(void) {
    const cushare_context_options options = {.struct_size = sizeof options,
                                             .location = CUSHARE_LOCATION_HOST,
                                             .directory = path_of("meet")};
    cushare_context *context;
    CHECK_OK(cushare_context_create(&options, &context));
    return context;
}

static bool is_listed(const char *name, int readers) {
    const cJSON *listing = parse_line(RUN(0, "cushare", "ls", "--json")->out);
    const cJSON *entry = tool_json_find(tool_json_get(listing, "entries"), "name", name);
    return entry && (int)tool_json_number(entry, "readers") == readers;
}

void await_listed(const char *name, int readers) {
    EVENTUALLY(is_listed(name, readers));
}

const char *owner_device(void) {
    return test_on(ON_HOST | ON_HOST_TO_DEVICE) ? "--device=host" : "--device=auto";
}

const char *guest_device(void) {
    return test_on(ON_HOST | ON_DEVICE_TO_HOST) ? "--device=host"
           : test_on(ON_TWO_GPUS)               ? "--device=1"
                                                : "--device=auto";
}

const char *expected_transport(void) {
    return cushare_transport_name(test_current_setup()->transport);
}
