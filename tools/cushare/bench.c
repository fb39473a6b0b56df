/* The benchmark is a program of its own, so that its driver calls stay out of the keeper. */
#include "commands.h"
#include "shared/child.h"

static cushare_status find_benchmark(char *program, size_t size) {
    char folder[CS_PATH_BYTES];
    tool_program_folder(folder, sizeof folder);
    /* The one beside this program measures the same build, whatever CUSHARE_TOOLS_DIR says. */
    if (folder[0] && cs_os_program_find(folder, "cushare-bench", program, size)) {
        return CUSHARE_OK;
    }
    return cs_tool_find("cushare-bench", NULL, program, size);
}

int bench_main(char **argv) {
    char program[CS_PATH_BYTES];
    if (find_benchmark(program, sizeof program) != CUSHARE_OK) {
        return tool_error("%s", cushare_last_error());
    }
    argv[0] = program;
    int error = tool_os_run_instead(argv);
    return tool_error("cannot run \"%s\": %s", program, uv_strerror(error));
}
