/* `cushare run` on every system. tests/programs/test_run.py has what only Linux does. */
#include "run.h"

#define SUBJECT tool_path("run_subject")

/* The value in what --print-env printed; NULL if it has no such line. */
static const char *printed(const run *finished, const char *name) {
    const char *line = strstr(text_of("\n%s", finished->out), text_of("\n%s=", name));
    const char *value = line ? line + strlen(name) + 2 : NULL;
    return value ? text_of("%.*s", (int)strcspn(value, "\n"), value) : NULL;
}

static void arguments_and_status(void) {
    const run *ended = RUN(7, "cushare", "run", "--mend=torch", SUBJECT, "--help", "--", "",
                           "a \"b\"\\", "\xc3\xa9");
    CHECK_SAME_TEXT(ended->out, "<--help><--><><a \"b\"\\><\xc3\xa9>");
    CHECK_SAME_TEXT(ended->err, "");
    CHECK_TEXT(RUN(127, "cushare", "run", "--", "no-such-program")->err, "\"no-such-program\"");
    write_file(path_of("text.exe"), "text", 4);
    CHECK_TEXT(RUN(126, "cushare", "run", "--", path_of("text.exe"))->err, "cannot run");
}

static void environment(void) {
    const run *plain = RUN_WITH(WORDS("PYTHONPATH="), 0, "cushare", "run", "--print-env");
    const char *site = printed(plain, "PYTHONPATH");
    CHECK_SAME_TEXT(printed(plain, "CUSHARE_MEND"), "all");
    CHECK(file_size(text_of("%s/sitecustomize.py", site)) > 0 && !printed(plain, "CUSHARE_SIM"));

    const run *nested = RUN_WITH(WORDS("PYTHONPATH=own"), 0, "cushare", "run", "--mend=torch",
                                 tool_path("cushare"), "run", "--print-env");
    CHECK_SAME_TEXT(printed(nested, "CUSHARE_MEND"), "torch");
    CHECK(strncmp(printed(nested, "PYTHONPATH"), site, strlen(site)) == 0);
    CHECK_SAME_TEXT(printed(nested, "PYTHONPATH") + strlen(site) + 1, "own");

    CHECK_SAME_TEXT(RUN(0, "cushare", "run", "--mend=none", "--print-env")->out,
                    "CUSHARE_MEND=none\n");
    CHECK_TEXT(RUN_WITH(WORDS("CUSHARE_MEND=all ipc"), 2, "cushare", "run", "a")->err,
               "CUSHARE_MEND needs");
}

static void simulate(void) {
    const run *settings =
        RUN(0, "cushare", "run", "--mend=none", "--simulate=linux", "--print-env");
    if (strcmp(printed(settings, "CUSHARE_SIM_FRONT"), "") != 0) {
        test_skip("this needs a machine without a real driver");
    }
    static const char *const results[][2] = {
        {"linux", "0\n"}, {"error-71", "71\n"}, {"vmm-only", "801\n"}};
    for (size_t i = 0; i < CS_COUNT(results); i++) {
        const run *ended =
            RUN(0, "cushare", "run", "--mend=none", "--simulate=mismatch", tool_path("cushare"),
                "run", "--simulate", results[i][0], SUBJECT, "export");
        CHECK_SAME_TEXT(ended->out, results[i][1]);
    }
    const run *demo = RUN(0, "cushare", "run", "--mend=none", "--simulate=error-71",
                          tool_path("cushare"), "demo", "--frames=2", "--json");
    CHECK_TEXT(demo->out, "\"staged\"");
}

const test_case run_cases[] = {
    {"run/arguments-and-status", arguments_and_status, ON_HOST, 0},
    {"run/environment", environment, ON_HOST, 0},
    {"run/simulate", simulate, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
