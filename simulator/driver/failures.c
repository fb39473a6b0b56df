/* Failures that a test asks for. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

typedef struct failure_rule {
    char call[48];
    int code;
    uint64_t after, times, seen;
} failure_rule;

static failure_rule rules[16];
static size_t rule_count;
static uint64_t failed_calls;

bool sim_names_call(const char *given, const char *call) {
    size_t length = strcspn(call, "_");
    return strcmp(given, "*") == 0 || (strncmp(given, call, length) == 0 &&
                                       (given[length] == 0 || strcmp(given + length, "_v2") == 0));
}

bool sim_is_call(const char *given) {
#define NAME(name, suffix, needs, parameters, arguments) #name,
    static const char *const names[] = {SIM_CALLS(NAME)};
    for (size_t i = 0; i < CS_COUNT(names); i++) {
        if (sim_names_call(given, names[i])) {
            return true;
        }
    }
    return false;
}

void sim_failure_add(const char *call, int code, uint64_t after, uint64_t times) {
    if (!sim_is_call(call) || code <= 0) {
        sim_die("cannot fail \"%s\" with %d; give an exported call or *, and an error", call, code);
    }
    if (rule_count == CS_COUNT(rules)) {
        sim_die("more than %d failure rules; call cuda_sim_stop_failing()", (int)rule_count);
    }
    failure_rule *rule = &rules[rule_count++];
    *rule = (failure_rule){.code = code, .after = after, .times = times};
    memcpy(rule->call, call, strlen(call));
}

void sim_failures_parse(const char *text) {
    for (const char *at = text; at != NULL;) {
        char call[sizeof rules[0].call] = "";
        size_t length = strcspn(at, ":,");
        memcpy(call, at, length < sizeof call ? length : sizeof call - 1);
        at += length;
        uint64_t numbers[3] = {0};
        for (size_t i = 0; i < CS_COUNT(numbers) && at[0] == ':' && at[1] >= '0' && at[1] <= '9';
             i++) {
            char *end = NULL;
            numbers[i] = strtoull(at + 1, &end, 10);
            at = end;
        }
        if (*at != ',' && *at != 0) {
            sim_die("CUSHARE_SIM_FAIL=%s is not call:code[:after[:times]],...", text);
        }
        sim_failure_add(call, (int)numbers[0], numbers[1], numbers[2]);
        at = *at == ',' ? at + 1 : NULL;
    }
}

uint64_t sim_failures_clear(void) {
    uint64_t failed = failed_calls;
    rule_count = 0;
    failed_calls = 0;
    return failed;
}

bool sim_failure_covers(const char *call) {
    for (const failure_rule *rule = rules; rule < rules + rule_count; rule++) {
        if (sim_names_call(rule->call, call)) {
            return true;
        }
    }
    return false;
}

int sim_failure_due(const char *call, bool *by_wildcard) {
    int code = SIM_OK;
    for (failure_rule *rule = rules; rule < rules + rule_count; rule++) {
        if (sim_names_call(rule->call, call) && ++rule->seen > rule->after &&
            (rule->times == 0 || rule->seen - rule->after <= rule->times) && code == SIM_OK) {
            code = rule->code;
            *by_wildcard = rule->call[0] == '*';
            failed_calls++;
        }
    }
    return code;
}
