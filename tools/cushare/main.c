#include "commands.h"

int tool_main(int argc, char **argv) {
    static int (*const mains[COMMAND_COUNT])(void) = {
        [COMMAND_DEMO] = demo_main,       [COMMAND_SEND] = send_main,
        [COMMAND_RECV] = recv_main,       [COMMAND_PUT] = put_main,
        [COMMAND_GET] = get_main,         [COMMAND_LOAD] = load_main,
        [COMMAND_SAVE] = save_main,       [COMMAND_RM] = rm_main,
        [COMMAND_LS] = ls_main,           [COMMAND_TOP] = top_main,
        [COMMAND_KEEPER] = keeper_main,   [COMMAND_RUN] = run_main,
        [COMMAND_METRICS] = metrics_main, [COMMAND_EVICT] = evict_main,
    };
    if (argc > 1 && strcmp(argv[1], "probe") == 0) {
        return tool_usage_error("the probe is a program of its own; run cushare-probe");
    }
    int exit_code;
    const tool_command *program = &tool_command_line.command;
    const tool_command *command = tool_read_command_line(program, argv, &exit_code);
    if (!command) {
        return exit_code;
    }
    ptrdiff_t index = command - program->commands;
    return index == COMMAND_BENCH ? bench_main(argv + 1) : mains[index]();
}
