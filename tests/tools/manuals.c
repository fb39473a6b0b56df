/* Every option that --help prints is in the manual page, each completion file and the docs. */
#include "run.h"

static const char *source_text(const char *path) {
    const char *text = read_file(text_of("%s/%s", SOURCE_DIR, path), NULL);
    if (!text) {
        test_fail(TEST_HERE, "%s is missing", path);
    }
    return text;
}

static const char *in_roff(const char *name) {
    char text[128] = "\\-\\-";
    for (; *name; name++) {
        cs_append(text, sizeof text, *name == '-' ? "\\%c" : "%c", *name);
    }
    return text_of("%s", text);
}

static void check_mentions(const char *path, const char *spelling) {
    if (!strstr(source_text(path), spelling)) {
        test_fail(TEST_HERE, "%s lacks %s", path, spelling);
    }
}

static void check_options(const char *program, const char *help, bool in_tools_page) {
    for (const char *line = help; *line; line += strcspn(line, "\n") + 1) {
        CHECK(strcspn(line, "\n") < 80);
        if (strncmp(line, "  --", 4) != 0) {
            continue;
        }
        const char *name = text_of("%.*s", (int)strcspn(line + 4, " \n"), line + 4);
        const char *option = text_of("--%s", name);
        check_mentions(text_of("tools/man/%s.1", program), in_roff(name));
        check_mentions(text_of("tools/completions/%s.bash", program), option);
        check_mentions(text_of("tools/completions/_%s", program), option);
        check_mentions(text_of("tools/completions/%s.fish", program), text_of("-l %s", name));
        if (in_tools_page) {
            check_mentions("docs/tools.md", option);
        }
    }
}

static void options_are_documented(void) {
    const char *overview = RUN(0, "cushare", "--help")->out;
    int commands = 0;
    for (const char *line = strstr(overview, "\n  "); line; line = strstr(line + 1, "\n  ")) {
        const char *command = text_of("%.*s", (int)strcspn(line + 3, " "), line + 3);
        check_options("cushare", RUN(0, "cushare", command, "--help")->out,
                      strcmp(command, "bench") != 0);
        commands++;
    }
    CHECK_EQUAL(commands, 12);
    check_options("cushare-probe", RUN(0, "cushare-probe", "--help")->out, true);
}

const test_case manual_cases[] = {
    {"manual/options", options_are_documented, ON_HOST, 0},
    {NULL, NULL, 0, 0},
};
