#include "commands.h"
#include "shared/arguments.h"

#include <string.h>

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"demo", demo_main, "stream frames between two processes and check every byte"},
    {"send", send_main, "send a file or pipe through a channel"},
    {"recv", recv_main, "receive a channel into a file or pipe"},
    {"put", put_main, "load a file into a buffer and print a ticket for it"},
    {"get", get_main, "write a ticket's or a named buffer's bytes to a file or pipe"},
    {"load", load_main, "make a .safetensors or .npy file resident under a name"},
    {"save", save_main, "write a named buffer's tensors to such a file"},
    {"rm", rm_main, "end a ticket, or free what was loaded under a name"},
    {"ls", ls_main, "list live channels, named buffers and what keepers hold"},
    {"top", top_main, "show each channel's rate, lag, drops and memory, live"},
    {"keeper", keeper_main, "hold durable tickets and names for other processes"},
    {"bench", bench_main, "measure latency and bandwidth"},
};

static void print_help(uv_file stream) {
    tool_print(stream, "Usage: cushare COMMAND [ARGUMENT]...\n\n"
                       "Hands GPU memory from one process to another.\n\n");
    for (size_t i = 0; i < CS_COUNT(commands); i++) {
        tool_print(stream, "  %-8s%s\n", commands[i].name, commands[i].summary);
    }
    tool_print(stream, "\n'cushare COMMAND --help' lists a command's options, and 'cushare "
                       "--version'\nprints the version. 'cushare-probe' says what this machine "
                       "can do, and why.\n");
}

static int run_command(int argc, char **argv) {
    for (size_t i = 0; i < CS_COUNT(commands); i++) {
        if (strcmp(argv[0], commands[i].name) == 0) {
            return commands[i].run(argc, argv);
        }
    }
    if (strcmp(argv[0], "probe") == 0) {
        return tool_usage_error("the probe is a program of its own; run cushare-probe");
    }
    if (argv[0][0] == '-') {
        return tool_usage_error("unknown option \"%s\"; a command comes before its options",
                                argv[0]);
    }
    return tool_usage_error("unknown command \"%s\"", argv[0]);
}

int tool_main(int argc, char **argv) {
    if (argc < 2) {
        print_help(TOOL_STDERR);
        return TOOL_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        return tool_print_version();
    }
    if (strcmp(argv[1], "help") == 0 && argc > 2) {
        char help[] = "--help";
        char *arguments[] = {argv[2], help, NULL};
        return run_command(2, arguments);
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        print_help(TOOL_STDOUT);
        return tool_exit_code(CUSHARE_OK);
    }
    return run_command(argc - 1, argv + 1);
}
