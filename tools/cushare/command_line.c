/* The table of `cushare`. cushare-bench links it too, for the options of `cushare bench`. */
#include "cushare/command_line.h"
#include "../../simulator/profiles.h"

/* These are the defaults that the help gives in words, such as "no limit". */
command_arguments given = {.path = "-", .timeout_ms = CUSHARE_FOREVER, .count = UINT64_MAX};

#define DEVICE_OPTION                                                                              \
    TOOL_DEVICE_OPTION(                                                                            \
        &given.device,                                                                             \
        "a GPU's number, the host, or the first GPU that admits this process and else the host")
#define KEEPER_OPTION                                                                              \
    "--keeper NAME", TOOL_NAME, &given.keeper,                                                     \
        "a running `cushare keeper --name NAME` (default: one started on demand)"

static const tool_option demo_options[] = {
    {DEVICE_OPTION},
    {"--frames N", TOOL_COUNT, &given.count, "frames to stream", .default_value = "64", .least = 1},
    {"--frame-bytes N", TOOL_SIZE, &given.frame_bytes, "each frame's size", .default_value = "4M",
     .least = 1},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "the longest wait for the other process",
     .default_value = "60", .least = 1},
    {"--json", TOOL_FLAG, &given.json, "print the result as one line of JSON"},
    {"--reader", TOOL_FLAG, &given.is_child},
    {0},
};

static const tool_option run_options[] = {
    {"[PROGRAM [ARGUMENT]...]", TOOL_PROGRAM, &given.program,
     "what to run; every argument from here on is the program's"},
    {"--mend WHAT", TOOL_CHOICE, &given.mend,
     "ipc is the driver's own calls, on Linux, and torch is PyTorch's sharing (default: "
     "CUSHARE_MEND, or all)",
     .choices = MEND_CHOICES},
    {"--simulate PROFILE", TOOL_CHOICE, &given.profile,
     "make the driver act as that machine's does",
     .details = "The faults are put in front of a real driver if one works. Otherwise, and for a "
                "profile that needs simulated devices, the program gets a simulated driver, which "
                "runs no kernels. Add --mend none to see what the program does by itself.",
     .choices = &SIM_PROFILE_NAMES[1]},
    {"--print-env", TOOL_FLAG, &given.prints_environment,
     "print the variables as NAME=value lines, and run nothing"},
    {"--try-driver", TOOL_FLAG, &given.is_child},
    {0},
};

static const tool_option send_options[] = {
    {"NAME", TOOL_NAME, &given.name, "the channel's name"},
    {"[FILE|-]", TOOL_FILE, &given.path, "what to send (default: standard input)"},
    {DEVICE_OPTION},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms,
     "the longest wait for readers to come or to take a frame (default: no limit)"},
    {"--frame-bytes N", TOOL_SIZE, &given.frame_bytes, "the largest frame of plain bytes",
     .default_value = "1M", .least = 1},
    {"--video SPEC", TOOL_TEXT, &given.video,
     "send a picture in each frame: y4m, or such as 1920x1080:nv12[@30]",
     .details = "That form is WIDTHxHEIGHT:FORMAT[@RATE]. A last partial picture is an error.",
     .choices = "y4m"},
    {"--format NAME", TOOL_CHOICE, &given.format,
     "frames plays a recording of `cushare recv` (default: bytes)", .choices = "bytes frames"},
    {"--pace", TOOL_FLAG, &given.is_paced, "keep the video's rate, or the recording's times"},
    {"--slots N", TOOL_COUNT, &given.slots,
     "frames in flight (default: 4 for video, else by their size)", .least = 1,
     .most = CUSHARE_MAX_SLOTS},
    {"--readers N", TOOL_COUNT, &given.readers,
     "readers to wait for; with 0, frames that nobody reads are dropped", .default_value = "1",
     .most = CUSHARE_MAX_READERS},
    {"--evict-after SECONDS", TOOL_TIME, &given.evict_after_ms,
     "evict a reader that holds the others up for this long (default: never)", .least = 1,
     .most = UINT32_MAX},
    {"--json", TOOL_FLAG, &given.json, "print the summary as one line of JSON"},
    {0},
};

static const tool_option recv_options[] = {
    {"NAME", TOOL_NAME, &given.name, "the channel's name"},
    {"[FILE|-]", TOOL_FILE, &given.path,
     "where to write; a file, unless it is a recording, is replaced when the first data comes "
     "(default: standard output)"},
    {DEVICE_OPTION},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms,
     "the longest wait for a writer or for a frame (default: no limit)"},
    {"--video FORM", TOOL_CHOICE, &given.video, "write each frame's picture, without its padding",
     .choices = "raw y4m"},
    {"--format NAME", TOOL_CHOICE, &given.format,
     "frames makes a recording that `cushare send` can play (default: bytes)",
     .details = "A recording keeps frame boundaries, descriptions and times. Ctrl-C ends it. If "
                "FILE holds a recording already, the new frames are added to it.",
     .choices = "bytes frames"},
    {"--frames N", TOOL_COUNT, &given.count, "stop after this many (default: at the end)",
     .least = 1},
    {"--latest", TOOL_FLAG, &given.is_latest,
     "take only the newest frame, and never hold the writer up"},
    {"--follow", TOOL_FLAG, &given.follows, "when the writer goes, wait for the next one"},
    {"--json", TOOL_FLAG, &given.json, "print the summary as one line of JSON"},
    {0},
};

static const tool_option put_options[] = {
    {"FILE|-", TOOL_FILE, &given.path, "the file to load, or - for standard input"},
    {DEVICE_OPTION},
    {"--ttl SECONDS", TOOL_TIME, &given.ttl_ms,
     "when an unused ticket expires and frees its memory (default: never)", .least = 1},
    {KEEPER_OPTION},
    {0},
};

static const tool_option get_options[] = {
    {"TICKET|NAME", TOOL_TEXT, &given.ticket_or_name,
     "a ticket, or - to read one from standard input; or the name of a buffer"},
    {"[FILE|-]", TOOL_FILE, &given.path, "where to write (default: standard output)"},
    {DEVICE_OPTION},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms,
     "the longest wait for the holder (default: 60), and for a name to appear (default: 0)"},
    {0},
};

static const tool_option load_options[] = {
    {"FILE", TOOL_FILE, &given.path, "a .safetensors or .npy file, or a model's index or folder"},
    {"NAME", TOOL_NAME, &given.name, "the name to keep it under"},
    {DEVICE_OPTION},
    {"--variant VARIANT", TOOL_TEXT, &given.variant,
     "in a folder, take the files of this variant, such as fp16"},
    {"--replace", TOOL_FLAG, &given.replaces, "if the name is in use, make this its next version"},
    {"--stamp TEXT", TOOL_TEXT, &given.stamp,
     "a configuration that cushare.torch.attach() must match (default: the file's)"},
    {KEEPER_OPTION},
    {0},
};

static const tool_option save_options[] = {
    {"NAME", TOOL_NAME, &given.name, "a named buffer"},
    {"FILE", TOOL_FILE, &given.path, "a .safetensors or .npy file"},
    {DEVICE_OPTION},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "the longest wait for a version",
     .default_value = "60"},
    {0},
};

static const tool_option rm_options[] = {
    {"TICKET|NAME", TOOL_TEXT, &given.ticket_or_name,
     "a ticket, or - to read one from standard input; or a durable name"},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "the longest wait for the ticket's holder",
     .default_value = "10"},
    {0},
};

static const tool_option ls_options[] = {
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "the longest wait for the owners",
     .default_value = "2"},
    {"--json", TOOL_FLAG, &given.json, "print the list as one line of JSON"},
    {0},
};

static const tool_option top_options[] = {
    {"--interval SECONDS", TOOL_TIME, &given.interval_ms, "the time between updates",
     .default_value = "1", .least = 1},
    {"--count N", TOOL_COUNT, &given.count, "exit after this many updates (default: at Ctrl-C)",
     .least = 1},
    {"--json", TOOL_FLAG, &given.json, "print each update as one line of JSON"},
    {0},
};

static const tool_option metrics_options[] = {
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "the longest wait for the owners",
     .default_value = "2"},
    {0},
};

static const tool_option evict_options[] = {
    {"NAME", TOOL_NAME, &given.name, "the name of a channel, queue or buffer"},
    {"[PID]", TOOL_COUNT, &given.pid, "the reader's process, as `cushare ls` shows it", .least = 1},
    {"--id N", TOOL_COUNT, &given.reader_id,
     "in place of PID, the id that `cushare ls` shows for a reader in another container",
     .least = 1},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "the longest wait for the owner",
     .default_value = "10"},
    {0},
};

static const tool_option keeper_options[] = {
    {"--name NAME", TOOL_NAME, &given.name,
     "keep tickets that ask for this keeper, until interrupted"},
    {"--directory DIR", TOOL_FOLDER, &given.directory,
     "the meeting place (default: CUSHARE_DIR, or none)"},
    {"--allow-users LIST", TOOL_TEXT, &given.allowed_users,
     "other users to serve: names, ids or SIDs with commas, or * (default: CUSHARE_ALLOW_USERS, or "
     "none)"},
    {"--detach", TOOL_FLAG, &given.detaches, "start it in the background, and exit"},
    {0},
};

static const tool_option bench_options[] = {
    {DEVICE_OPTION},
    {"--json", TOOL_FLAG, &given.json, "print the report as JSON"},
    {"--only NAME[,NAME]", TOOL_TEXT, &given.measures, "run only these measures"},
    {"--list", TOOL_FLAG, &given.lists_measures, "name the measures"},
    {"--quick", TOOL_FLAG, &given.is_quick,
     "only check that the rows run: few samples, and no verdicts"},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "give up on a row after this long",
     .default_value = "30", .least = 1},
    {"--worker", TOOL_FLAG, &given.is_child},
    {0},
};

static const tool_command commands[] = {
    [COMMAND_DEMO] = {"cushare demo", "stream frames between two processes and check every byte",
                      "Streams frames to a second process, which checks every byte, and prints the "
                      "transport, the reason for it and the rate.",
                      demo_options},
    [COMMAND_RUN] = {"cushare run", "run an unmodified program with its CUDA IPC mended",
                     "Runs a program and its children on cushare. On Linux a preloaded library "
                     "carries out their CUDA IPC calls, and everywhere a Python program gets "
                     "cushare.torch.install() when it imports PyTorch.",
                     run_options,
                     .details = "Its signals and exit status are the program's. It exits 127 if "
                                "the program is not found, and 126 if it cannot be run."},
    [COMMAND_SEND] = {"cushare send", "send a file or pipe through a channel",
                      "Sends a file or pipe through a channel. It succeeds once the readers have "
                      "taken every byte, and prints a summary on stderr.",
                      send_options, .details = "Either of send and recv may start first."},
    [COMMAND_RECV] = {"cushare recv", "receive a channel into a file or pipe",
                      "Writes every frame of a channel to a file or pipe, and prints a summary on "
                      "stderr. It fails if the writer dies.",
                      recv_options},
    [COMMAND_PUT] =
        {"cushare put", "load a file into a buffer and print a ticket for it",
         "Loads a file into a buffer, prints a ticket and exits. The ticket opens the buffer once, "
         "with `cushare get` or from a program. Until then a keeper process holds the memory.",
         put_options},
    [COMMAND_GET] = {"cushare get", "write a ticket's or a named buffer's bytes to a file or pipe",
                     "Writes the bytes of a ticket, or the newest version of a named buffer. If "
                     "writing fails after the ticket is used up, it prints a new one on stderr.",
                     get_options},
    [COMMAND_LOAD] = {"cushare load", "make a .safetensors or .npy file resident under a name",
                      "Makes a file's tensors resident under a name, and exits. A keeper process "
                      "holds them until `cushare rm NAME`.",
                      load_options},
    [COMMAND_SAVE] = {"cushare save",
                      "write a named buffer's tensors to a .safetensors or .npy file",
                      "Writes the newest version of a buffer's tensors. The file is replaced "
                      "whole, or not at all.",
                      save_options},
    [COMMAND_RM] = {"cushare rm", "end a ticket, or free what was loaded under a name",
                    "Ends a ticket without opening it, or a durable name. Its memory is freed once "
                    "nothing else holds it.",
                    rm_options},
    [COMMAND_LS] = {"cushare ls", "list live channels, named buffers and what keepers hold",
                    "Lists this user's live channels and named buffers, with the owner's process "
                    "id, size, readers, transport and dropped frames; each one's peers; and what "
                    "keepers hold. A * marks a process that others are waiting for.",
                    ls_options},
    [COMMAND_TOP] =
        {"cushare top", "show each channel's rate, lag, drops and memory, live",
         "Shows each channel's and named buffer's rate, memory and transport, the frames that its "
         "slowest reader has yet to take, and those that readers have dropped; and its peers, as "
         "`cushare ls` does.",
         top_options},
    [COMMAND_METRICS] = {"cushare metrics", "print what `ls` knows for Prometheus",
                         "Prints the counters of every name, peer and keeper in Prometheus's text "
                         "format, and exits.",
                         metrics_options},
    [COMMAND_EVICT] = {"cushare evict", "make a writer stop waiting for a reader",
                       "Makes a name's writer stop waiting for the readers in one process. They "
                       "keep the frames that they hold, and then get an error.",
                       evict_options},
    [COMMAND_KEEPER] =
        {"cushare keeper", "hold durable tickets and names for other processes",
         "Holds durable tickets, and their memory, after the processes that made them have gone. "
         "It never loads CUDA. Without --name it is the keeper that the library starts on demand, "
         "which exits once it has held nothing for a second.",
         keeper_options},
    [COMMAND_BENCH] = {"cushare bench", "measure latency and bandwidth",
                       "Measures the library between two processes, beside raw driver calls, in "
                       "under a minute. It exits 1 if a row fails, but not for a missed goal.",
                       bench_options},
    [COMMAND_COUNT] = {0},
};

static const tool_variable environment[] = {
    {"CUSHARE_TRANSPORT", "The transports to allow, with commas: vmm, ipc, mapped, staged, host. "
                          "The value device means device memory or failure, and auto allows all."},
    {"CUSHARE_DIR", "A folder in which to meet, for processes in different containers."},
    {"CUSHARE_ALLOW_USERS",
     "Other users to talk to in that folder: names or ids with commas, or *."},
    {"CUSHARE_MEND", "What acts under cushare run: all, ipc, torch or none."},
    {"CUSHARE_LOG", "warning, info or debug: print each choice on standard error as it is made."},
    {"CUSHARE_TOOLS_DIR", "The folder of the cushare program that runs the keeper."},
    {0},
};

const tool_program tool_command_line = {
    .command = {"cushare", "hand files and streams to another process through GPU memory",
                "Hands GPU memory from one process to another. 'cushare-probe' says what this "
                "machine can do, and why.",
                .details =
                    "Data passes without a copy where CUDA allows it, else through pinned host "
                    "memory, and through plain shared memory on a machine without a GPU.",
                .commands = commands},
    .environment = environment,
    .exit_status = "0 for success, 1 for failure, 2 for wrong usage. After an interrupt, a command "
                   "cleans up and ends by that signal; a named keeper exits 0.",
    .examples = "cushare run -- python train.py\n"
                "cushare run --simulate error-71 --mend none -- ./my-program\n\n"
                "tar c data | cushare send backup &\n"
                "cushare recv backup | tar x -C copy\n\n"
                "ticket=$(cushare put model.bin --ttl 10m)\n"
                "cushare get \"$ticket\" copy.bin\n\n"
                "ffmpeg -re -i film.mp4 -f yuv4mpegpipe - | cushare send film --video y4m &\n"
                "cushare recv film --video y4m --latest | ffplay -",
    .see_also = "cushare-probe(1), cushare-bridge(1)",
};
