#include "workers.h"
#include "shared/print.h"
#include "shared/progress.h"

#include <string.h>

enum { EXIT_WAIT_MS = 3000, LOOK_UP_MS = 20 };

static uint32_t input_has_ended;

static void watch_input(void *unused) {
    (void)unused;
    char byte;
    size_t length;
    while (tool_os_read(TOOL_STDIN, &byte, 1, &length) == 0 && length > 0) {
    }
    cs_store32(&input_has_ended, 1);
}

cushare_status probe_workers_end_with_input(void) {
    uv_thread_t thread;
    TOOL_TRY(cs_os_thread_start(&thread, watch_input, NULL));
    cs_os_thread_detach(&thread);
    return CUSHARE_OK;
}

/* Only this process can kill and reap the workers, so every wait for one looks at stdin too. */
static cushare_status receive(probe_workers *workers, probe_role role, uint64_t deadline,
                              cJSON **answer) {
    while (!cs_load32(&input_has_ended)) {
        uint64_t until = cs_min(deadline, cs_deadline(LOOK_UP_MS));
        cushare_status status = tool_child_receive(workers->each[role].child, until, answer);
        if (status != CUSHARE_TIMEOUT || until == deadline) {
            return status;
        }
    }
    for (int each = 0; each < PROBE_ROLES; each++) {
        tool_child_close(workers->each[each].child, 0);
    }
    tool_os_abandon(TOOL_FAILURE);
}

/* Shows where the time goes, beside the library's own log. */
static void trace(const probe_workers *workers, probe_role role, const char *step) {
    static const char *const names[] = {"owner", "guest", "monitor"};
    char level[16];
    if (cs_os_environment("CUSHARE_LOG", level, sizeof level) && strcmp(level, "warning") != 0) {
        tool_progress_disable();
        tool_print(TOOL_STDERR, "%s: %.3f s: the %s finished \"%s\"\n", tool_name,
                   (double)(cushare_now_ns() - workers->started_ns) / 1e9, names[role], step);
    }
}

static void lose(probe_workers *workers, probe_role role, cushare_status status) {
    tool_failure_keep(&workers->each[role].failure, status);
    tool_child_close(workers->each[role].child, 0);
    workers->each[role].child = NULL;
    workers->hangs += status == CUSHARE_TIMEOUT && role != PROBE_MONITOR;
}

void probe_order(probe_workers *workers, probe_role role, const char *step, const cJSON *details) {
    static const char *const arguments[] = {"--worker", NULL};
    /* Each hardware queue adds to the time that a context takes to make, and one is enough. */
    static const char *const environment[] = {"CUDA_DEVICE_MAX_CONNECTIONS=1", NULL};
    tool_child **child = &workers->each[role].child;
    cushare_status status = CUSHARE_OK;
    if (!*child) {
        workers->each[role].failure.status = CUSHARE_OK;
        status = tool_child_start(arguments, environment, child);
    }
    if (status == CUSHARE_OK) {
        cJSON *order = details ? cJSON_Duplicate(details, true) : cJSON_CreateObject();
        tool_json_set_text(order, "do", step);
        /* Shorter than the parent's wait, so that a worker can say what it was waiting for. */
        tool_json_set_number(order, "timeout_ms", (double)workers->timeout_ms * 0.8);
        workers->each[role].deadline = cs_deadline(workers->timeout_ms);
        status = tool_child_send(*child, order);
    }
    if (status != CUSHARE_OK) {
        lose(workers, role, status);
    }
}

cJSON *probe_answer(probe_workers *workers, probe_role role) {
    cJSON *answer;
    if (workers->each[role].child) {
        cushare_status status = receive(workers, role, workers->each[role].deadline, &answer);
        if (status == CUSHARE_OK) {
            trace(workers, role, tool_json_text(answer, "done"));
            return answer;
        }
        lose(workers, role, status);
    }
    const tool_failure *failure = &workers->each[role].failure;
    char error[TOOL_MESSAGE_BYTES];
    answer = cJSON_CreateObject();
    cs_text_copy(error, sizeof error, failure->message);
    if (failure->status == CUSHARE_TIMEOUT) {
        tool_json_set_text(answer, "lost", "hung");
        cs_format(error, sizeof error, "the process that tried it hung for %g s",
                  (double)workers->timeout_ms / 1000);
    } else if (failure->status == CUSHARE_PEER_LOST) {
        tool_json_set_text(answer, "lost", "crashed");
        cs_text_copy(error, sizeof error, "the process that tried it crashed");
    }
    tool_json_set_number(answer, "status", failure->status);
    tool_json_set_text(answer, "error", error);
    return answer;
}

cushare_status probe_status(const cJSON *answer) {
    return answer ? (cushare_status)tool_json_number(answer, "status") : CUSHARE_OUT_OF_MEMORY;
}

void probe_workers_dismiss(probe_workers *workers) {
    uint64_t deadline = cs_deadline(EXIT_WAIT_MS);
    for (int role = 0; role < PROBE_ROLES; role++) {
        tool_child_dismiss(workers->each[role].child);
    }
    for (int role = 0; role < PROBE_ROLES; role++) {
        if (workers->each[role].child) {
            cJSON *late;
            while (receive(workers, (probe_role)role, deadline, &late) == CUSHARE_OK) {
                cJSON_Delete(late);
            }
            tool_child_close(workers->each[role].child, deadline);
            workers->each[role].child = NULL;
            trace(workers, (probe_role)role, "exit");
        }
    }
}
