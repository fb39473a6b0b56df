/* What the probe says on each kind of machine. */
#include "run.h"

/* Only a build for Windows flushes the batches of the wddm profiles, which conformance covers. */
#define PROFILES (ON_ALL & ~(ON_PAIRS | ON_WDDM | ON_WDDM_LONE_WRITES))

static const cJSON *probe_with(const char *const *variables) {
    const cJSON *report =
        parse_json(RUN_WITH(variables, 0, "cushare-probe", "--json", PATIENT)->out);
    check_report(report);
    return report;
}

static const cJSON *transport(const cJSON *report, const char *name) {
    return tool_json_find(tool_json_get(report, "transports"), "name", name);
}

static const cJSON *finding(const cJSON *report, const char *id) {
    const cJSON *found = tool_json_find(tool_json_get(report, "findings"), "id", id);
    if (!found || tool_json_is(found, "remedy", "")) {
        test_fail(TEST_HERE, "no finding %s with a remedy in %s", id, cJSON_Print(report));
    }
    return found;
}

static const cJSON *first_device(const cJSON *report) {
    return cJSON_GetArrayItem(tool_json_get(report, "devices"), 0);
}

static const char *driver_text(const cJSON *report, const char *key) {
    return tool_json_text(tool_json_get(report, "driver"), key);
}

static const char *usable_transports(const cJSON *report) {
    char list[64] = "";
    const cJSON *entry;
    cJSON_ArrayForEach(entry, tool_json_get(report, "transports")) {
        bool usable = tool_json_flag(entry, "usable");
        CHECK(!tool_json_is(entry, "reason", ""));
        CHECK(usable || !tool_json_is(entry, "remedy", ""));
        if (usable) {
            cs_append(list, sizeof list, "%s%s", list[0] ? " " : "", tool_json_text(entry, "name"));
        }
    }
    return text_of("%s", list);
}

static const char *expected_usable(void) {
    if (test_on(ON_LINUX | ON_NO_STREAM_WRITES | ON_TWO_GPUS | ON_PEER_GPUS)) {
        return "vmm ipc mapped staged host";
    }
    if (test_on(ON_VMM_ONLY)) {
        return "vmm mapped staged host";
    }
    if (test_on(ON_TCC | ON_OLD_DRIVER)) {
        return "ipc mapped staged host";
    }
    return test_on(ON_MISMATCH)                ? "host"
           : test_on(ON_NO_PIN | ON_EXCLUSIVE) ? "staged host"
                                               : "mapped staged host";
}

static void check_causes(const cJSON *report) {
    const char *vmm = tool_json_text(transport(report, "vmm"), "reason");
    const char *ipc = tool_json_text(transport(report, "ipc"), "reason");
    CHECK_EQUAL(tool_json_flag(transport(report, "staged"), "unpinned"), test_on(ON_NO_PIN));
    CHECK(!strstr(vmm, "not allowed") && !strstr(ipc, "not allowed"));
    if (test_on(ON_ERROR_71)) {
        CHECK_TEXT(ipc, "error 71");
        CHECK_TEXT(tool_json_text(transport(report, "ipc"), "remedy"), "old number of 801");
    } else if (test_on(ON_ERROR_801 | ON_IMPORT_FAILS)) {
        CHECK_TEXT(vmm, test_on(ON_ERROR_801) ? "error 801" : "error 400");
        CHECK_TEXT(ipc, test_on(ON_ERROR_801) ? "error 801" : "error 400");
    } else if (test_on(ON_NO_PIN | ON_JETSON)) {
        finding(report, test_on(ON_NO_PIN) ? "pinning-limit" : "jetson");
    } else if (test_on(ON_EXCLUSIVE)) {
        CHECK_TEXT(tool_json_text(finding(report, "compute-mode"), "text"), "exclusive-process");
        CHECK_SAME_TEXT(tool_json_text(first_device(report), "second_process"), "host");
    } else if (test_on(ON_MISMATCH)) {
        CHECK_TEXT(tool_json_text(finding(report, "driver-mismatch"), "text"), "libcuda_sim");
        CHECK_TEXT(driver_text(report, "path"), "libcuda_sim");
    }
}

static void check_pairs(const cJSON *report) {
    const cJSON *pair;
    CHECK_EQUAL(cJSON_GetArraySize(tool_json_get(report, "pairs")), 4);
    cJSON_ArrayForEach(pair, tool_json_get(report, "pairs")) {
        bool same = (int)tool_json_number(pair, "writer") == (int)tool_json_number(pair, "reader");
        bool is_direct = same || test_on(ON_PEER_GPUS);
        CHECK_SAME_TEXT(tool_json_text(pair, "selected"), is_direct ? "vmm" : "staged");
        CHECK_EQUAL(tool_json_is(pair, "reason", ""), is_direct);
    }
}

static const char *expected_selection(void) {
    return test_on(ON_TWO_GPUS) ? "vmm" : expected_transport();
}

static cushare_verdict verdict_with(const char *variable, const char *value) {
    cushare_verdict verdict = {.struct_size = sizeof verdict};
    CHECK(!variable || uv_os_setenv(variable, value) == 0);
    CHECK_OK(cushare_probe_verdict(NULL, CUSHARE_FOREVER, &verdict));
    return verdict;
}

static void check_verdict(const cJSON *report) {
    const cushare_verdict verdict = verdict_with(NULL, NULL);
    uint32_t usable;
    CHECK_OK(cushare_transports_parse(expected_usable(), &usable));
    CHECK_SAME_TEXT(cushare_transport_name(verdict.transport), expected_selection());
    CHECK_EQUAL(verdict.transports, usable);
    CHECK_EQUAL(verdict.device_count, cJSON_GetArraySize(tool_json_get(report, "devices")));
    CHECK_SAME_TEXT(verdict.summary, tool_json_text(report, "verdict"));
    CHECK_EQUAL(verdict.remedy[0] == '\0', verdict.transport == CUSHARE_TRANSPORT_VMM);
    CHECK(!strstr(verdict.summary, "Zero-copy") || !strstr(verdict.remedy, "zero-copy"));
    const cJSON *entry = cJSON_GetArrayItem(tool_json_get(report, "transports"), 0);
    for (uint32_t i = 0; i < verdict.passed_over_count; i++, entry = entry->next) {
        const cushare_reason *reason = &verdict.passed_over[i];
        CHECK_SAME_TEXT(cushare_transport_name(reason->transport), tool_json_text(entry, "name"));
        CHECK(reason->text[0]);
        CHECK_TEXT(reason->text, tool_json_flag(entry, "usable")
                                     ? "it works, but"
                                     : text_of("%.20s", tool_json_text(entry, "reason")));
    }
    CHECK_SAME_TEXT(tool_json_text(entry, "name"), expected_selection());
}

static void verdict_of_broken_machines(void) {
    cushare_verdict verdict = verdict_with("CUSHARE_SIM", "crash");
    CHECK_EQUAL(verdict.transport, CUSHARE_TRANSPORT_HOST);
    CHECK_EQUAL(verdict.device_count, 0);
    CHECK_TEXT(verdict.passed_over[0].text, "crashed");
    CHECK_TEXT(verdict.remedy, "Reinstall");
    CHECK(!strstr(verdict.remedy, "--"));
    verdict = verdict_with("CUSHARE_TRANSPORT", "vmm");
    CHECK_EQUAL(verdict.transport, CUSHARE_TRANSPORT_NONE);
    CHECK_EQUAL(verdict.transports, 0);
    CHECK_EQUAL(verdict.passed_over_count, 5);
}

static void verdicts_of_broken_machines(void) {
    FINISH(test_start_fresh(verdict_of_broken_machines, 0, NULL));
}

static int interrupts_at_once(void *unused) {
    (void)unused;
    return 1;
}

static void give_up_on_the_probe(void) {
    cushare_verdict verdict = {.struct_size = sizeof verdict, .transports = 1};
    adopt_descendants();
    for (int64_t timeout_ms = 0; timeout_ms <= 500; timeout_ms += 500) {
        CHECK_FAILS(cushare_probe_verdict(NULL, timeout_ms, &verdict), CUSHARE_TIMEOUT,
                    "allow it longer");
        CHECK_EQUAL(verdict.transports, 0);
        CHECK(!has_descendants());
    }
    cushare_set_interrupt_check(interrupts_at_once, NULL);
    CHECK_FAILS(cushare_probe_verdict(NULL, CUSHARE_FOREVER, &verdict), CUSHARE_INTERRUPTED, "");
    cushare_set_interrupt_check(NULL, NULL);
    CHECK(!has_descendants());
}

static void verdict_leaves_no_process(void) {
    FINISH(test_start_fresh(give_up_on_the_probe, 0, WORDS("CUSHARE_SIM=hang")));
}

static void report_of_profile(void) {
    const cJSON *report = probe_with(NULL);
    CHECK_SAME_TEXT(tool_json_text(report, "selected"), expected_selection());
    CHECK_SAME_TEXT(usable_transports(report), expected_usable());
    check_causes(report);
    check_verdict(report);
    if (test_on(ON_TWO_GPUS | ON_PEER_GPUS)) {
        check_pairs(report);
    }
}

static void check_screen(const char *text, const char *selected) {
    int lines = 0;
    for (const char *line = text; *line; line += strcspn(line, "\n") + 1, lines++) {
        CHECK(strcspn(line, "\n") < 80);
    }
    CHECK(lines < 24 || test_on(ON_TWO_GPUS | ON_PEER_GPUS));
    CHECK(!strchr(text, '\033'));
    CHECK_TEXT(text_of("%.*s", (int)strcspn(text, "\n"), text), text_of("Selected: %s.", selected));
}

static void text_of_profile(void) {
    const run *probe = RUN(0, "cushare-probe", PATIENT);
    check_screen(probe->out, expected_selection());
    CHECK_SAME_TEXT(probe->err, "");
    CHECK_TEXT(probe->out, "\nCure ");
    for (const char *end = strchr(strstr(probe->out, "\nCure ") + 1, '\n'); end[1];
         end = strchr(end + 1, '\n')) {
        CHECK(end[1] == ' '); /* only the cure's own lines follow */
    }
    CHECK_TEXT(probe->out, test_on(ON_ERROR_71)   ? "Error 71 is the old number"
                           : test_on(ON_TWO_GPUS) ? "  0   vmm    staged\n  1   staged vmm\n"
                                                  : "  host    yes");
}

static void demo_of_profile(void) {
    const cJSON *result =
        parse_line(RUN(0, "cushare", "demo", "--json", "--frames=6", "--frame-bytes=1500001")->out);
    CHECK_SAME_TEXT(tool_json_text(result, "transport"), expected_selection());
    CHECK_EQUAL(tool_json_number(result, "bytes"), 6 * 1500001);
    CHECK_EQUAL(tool_json_is(result, "reason", ""), strcmp(expected_selection(), "vmm") == 0);
    CHECK_EQUAL(tool_json_flag(result, "unpinned"), test_on(ON_NO_PIN));
}

static const cJSON *check_host_only(const cJSON *report, const char *status, const char *id) {
    CHECK_SAME_TEXT(tool_json_text(report, "selected"), "host");
    CHECK_SAME_TEXT(usable_transports(report), "host");
    CHECK_SAME_TEXT(driver_text(report, "status"), status);
    return finding(report, id);
}

static void broken_drivers(void) {
    const char *missing = text_of("CUSHARE_DRIVER=%s", path_of("absent"));
    check_host_only(probe_with(WORDS(missing)), "missing", "no-driver");
    check_host_only(probe_with(WORDS("CUSHARE_SIM=crash")), "crashed", "driver-crashed");
    check_host_only(probe_with(WORDS("CUSHARE_SIM_FAIL=cuInit:34")), "stub", "stub-driver");
    check_host_only(probe_with(WORDS("CUSHARE_SIM_FAIL=cuInit:805")), "failed", "mps");
    const cJSON *found = check_host_only(probe_with(WORDS("CUSHARE_SIM_FAIL=cuInit:802")), "failed",
                                         "driver-failed");
    CHECK_TEXT(tool_json_text(found, "remedy"), "fabricmanager|fabric manager");
    check_screen(RUN_WITH(WORDS(missing), 0, "cushare-probe", PATIENT)->out, "host");
}

/* With the default time limit, as cushare_probe() runs it. */
static void hung_driver(void) {
    const run *probe = RUN_WITH(WORDS("CUSHARE_SIM=hang"), 0, "cushare-probe", "--json");
    check_report(parse_json(probe->out));
    const cJSON *found = check_host_only(parse_json(probe->out), "hung", "driver-hung");
    CHECK_TEXT(tool_json_text(found, "text"), "--timeout");
    CHECK(!strstr(tool_json_text(parse_json(probe->out), "remedy"), "--"));
}

static void hidden_devices(void) {
    const cJSON *report = probe_with(WORDS("CUDA_VISIBLE_DEVICES=-1"));
    check_host_only(report, "no-device", "hidden-devices");
    report = probe_with(WORDS("CUDA_VISIBLE_DEVICES=1", "CUSHARE_SIM=two-gpus"));
    CHECK_EQUAL(cJSON_GetArraySize(tool_json_get(report, "devices")), 1);
    CHECK_TEXT(tool_json_text(finding(report, "hidden-devices"), "text"), "leaves 1 GPU visible");
}

static void restricted_transports(void) {
    const cJSON *report = probe_with(WORDS("CUSHARE_TRANSPORT=ipc,staged"));
    CHECK_SAME_TEXT(tool_json_text(report, "selected"), "ipc");
    CHECK_SAME_TEXT(usable_transports(report), "ipc staged");
    CHECK_TEXT(tool_json_text(transport(report, "vmm"), "reason"), "CUSHARE_TRANSPORT");
    const char *const *impossible = WORDS("CUSHARE_TRANSPORT=vmm", "CUSHARE_SIM=error-801");
    check_screen(RUN_WITH(impossible, 1, "cushare-probe", PATIENT)->out, "none");
    CHECK_TEXT(RUN_WITH(WORDS("CUSHARE_TRANSPORT=fast"), 1, "cushare-probe", PATIENT)->out, "fast");
}

static void card_held_by_another(void) {
    run *holder = START("cushare", "send", "held", "--device=0", PATIENT);
    await_listed("held", 0);
    const cJSON *report = probe_with(NULL);
    CHECK_SAME_TEXT(tool_json_text(report, "selected"), "host");
    CHECK_SAME_TEXT(tool_json_text(first_device(report), "second_process"), "none");
    const char *const *nvml =
        WORDS("CUSHARE_NVML=" FAKE_NVML,
              text_of("FAKE_NVML_UUID=%s", tool_json_text(first_device(report), "uuid")));
    report = probe_with(nvml);
    CHECK_TEXT(tool_json_text(finding(report, "compute-mode"), "text"), "process 4242 (train");
    CHECK_SAME_TEXT(driver_text(report, "release"), "999.12.03");
    finding(report, "mig");
    bool windows = tool_json_is(tool_json_get(report, "system"), "os", "windows");
    CHECK_SAME_TEXT(tool_json_text(first_device(report), "driver_model"), windows ? "MCDM" : "");
    check_screen(RUN_WITH(nvml, 0, "cushare-probe", PATIENT)->out, "host");
    CHECK_TEXT(RUN(1, "cushare", "recv", "held", "--device=0", PATIENT)->err, "compute mode");
    run_kill(holder);
}

static void logging(void) {
    const run *probe = RUN_WITH(WORDS("CUSHARE_LOG=info"), 0, "cushare-probe", "--json", PATIENT);
    check_report(parse_json(probe->out));
    CHECK_TEXT(probe->err, " s: the guest finished \"check\"\n");
    CHECK_TEXT(probe->err, "vmm");
}

static void crashing_nvml(void) {
    const cJSON *report = probe_with(WORDS("CUSHARE_NVML=" FAKE_NVML, "FAKE_NVML_CRASH=1"));
    CHECK_SAME_TEXT(tool_json_text(report, "selected"), "vmm");
    CHECK(cJSON_IsNull(tool_json_get(first_device(report), "processes")));
}

static void show_on_gpu(void) {
    if (!test_on_real_gpu()) {
        test_skip("this needs --gpu");
    }
    uint64_t start = cushare_now_ns();
    const run *probe = RUN(0, "cushare-probe");
    test_note("cushare-probe took %.2f s:", (double)(cushare_now_ns() - start) / 1e9);
    run_show(probe);
    const run *json =
        RUN_WITH(WORDS("CUSHARE_LOG=info"), 0, "cushare-probe", "--json", "--require=gpu");
    run_show(json);
    const run *demo = RUN(0, "cushare", "demo");
    run_show(demo);
    const cJSON *report = parse_json(json->out);
    check_report(report);
    CHECK_TEXT(demo->out, text_of("transport: %s\n", tool_json_text(report, "selected")));
}

const test_case probe_cases[] = {
    {"profile/report", report_of_profile, PROFILES, 0},
    {"profile/text", text_of_profile, PROFILES, 0},
    {"profile/demo", demo_of_profile, PROFILES, 0},
    {"probe/broken-drivers", broken_drivers, ON_LINUX, 0},
    {"probe/verdict-when-broken", verdicts_of_broken_machines, ON_LINUX, 0},
    {"probe/verdict-leaves-no-process", verdict_leaves_no_process, ON_LINUX, 0},
    {"probe/hidden-devices", hidden_devices, ON_LINUX, 0},
    {"probe/restricted-transports", restricted_transports, ON_LINUX, 0},
    {"probe/card-held-by-another", card_held_by_another, ON_EXCLUSIVE, 0},
    {"probe/logging", logging, ON_LINUX, 0},
    {"probe/crashing-nvml", crashing_nvml, ON_LINUX, 0},
    {"probe/hung-driver", hung_driver, ON_LINUX, 0},
    {"show/probe-and-demo", show_on_gpu, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
