#include "crew.h"
#include "shared/print.h"
#include "shared/progress.h"

#include <string.h>

enum { EXIT_WAIT_MS = 3000 };

/* Shows where the time goes, beside the library's own log. */
static void trace(const probe_crew *crew, probe_role role, const char *step) {
    static const char *const names[] = {"owner", "guest", "monitor"};
    char level[16];
    if (cs_os_environment("CUSHARE_LOG", level, sizeof level) && strcmp(level, "warning") != 0) {
        tool_progress_disable();
        tool_print(TOOL_STDERR, "%s: %.3f s: the %s finished \"%s\"\n", tool_name,
                   (double)(cushare_now_ns() - crew->started_ns) / 1e9, names[role], step);
    }
}

static void lose(probe_crew *crew, probe_role role, cushare_status status) {
    cs_failure_keep(&crew->workers[role].failure, status);
    tool_child_close(crew->workers[role].child, 0);
    crew->workers[role].child = NULL;
    crew->hangs += status == CUSHARE_TIMEOUT && role != PROBE_MONITOR;
}

void probe_order(probe_crew *crew, probe_role role, const char *step, const cJSON *details) {
    static const char *const arguments[] = {"--worker", NULL};
    /* Each hardware queue adds to the time that a context takes to make, and one is enough. */
    static const char *const environment[] = {"CUDA_DEVICE_MAX_CONNECTIONS=1", NULL};
    tool_child **child = &crew->workers[role].child;
    cushare_status status = CUSHARE_OK;
    if (!*child) {
        crew->workers[role].failure.status = CUSHARE_OK;
        status = tool_child_start(arguments, environment, child);
    }
    if (status == CUSHARE_OK) {
        cJSON *order = details ? cJSON_Duplicate(details, true) : cJSON_CreateObject();
        tool_json_set_text(order, "do", step);
        /* Shorter than the parent's wait, so that a worker can say what it was waiting for. */
        tool_json_set_number(order, "timeout_ms", (double)crew->timeout_ms * 0.8);
        crew->workers[role].deadline = cs_deadline(crew->timeout_ms);
        status = tool_child_send(*child, order);
    }
    if (status != CUSHARE_OK) {
        lose(crew, role, status);
    }
}

cJSON *probe_answer(probe_crew *crew, probe_role role) {
    cJSON *answer;
    if (crew->workers[role].child) {
        cushare_status status =
            tool_child_receive(crew->workers[role].child, crew->workers[role].deadline, &answer);
        if (status == CUSHARE_OK) {
            trace(crew, role, tool_json_text(answer, "done"));
            return answer;
        }
        lose(crew, role, status);
    }
    const cs_failure *failure = &crew->workers[role].failure;
    char error[CS_MESSAGE_BYTES];
    answer = cJSON_CreateObject();
    cs_text_copy(error, sizeof error, failure->message);
    if (failure->status == CUSHARE_TIMEOUT) {
        tool_json_set_text(answer, "fate", "hung");
        cs_format(error, sizeof error, "the process that tried it hung for %g s",
                  (double)crew->timeout_ms / 1000);
    } else if (failure->status == CUSHARE_PEER_LOST) {
        tool_json_set_text(answer, "fate", "crashed");
        cs_text_copy(error, sizeof error, "the process that tried it crashed");
    }
    tool_json_set_number(answer, "status", failure->status);
    tool_json_set_text(answer, "error", error);
    return answer;
}

cushare_status probe_status(const cJSON *answer) {
    return answer ? (cushare_status)tool_json_number(answer, "status") : CUSHARE_OUT_OF_MEMORY;
}

void probe_crew_dismiss(probe_crew *crew) {
    uint64_t deadline = cs_deadline(EXIT_WAIT_MS);
    for (int role = 0; role < PROBE_ROLES; role++) {
        tool_child_dismiss(crew->workers[role].child);
    }
    for (int role = 0; role < PROBE_ROLES; role++) {
        if (crew->workers[role].child) {
            tool_child_close(crew->workers[role].child, deadline);
            crew->workers[role].child = NULL;
            trace(crew, (probe_role)role, "exit");
        }
    }
}
