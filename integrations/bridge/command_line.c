/* The table of cushare-bridge. */
#include "command_line.h"

bridge_arguments given = {.options.readers = READERS_BY_DELIVERY};

#define KEY_OPTION                                                                                 \
    "--key FILE", TOOL_FILE, &given.key_path,                                                      \
        "the secret that both sides have; without it, only the same user is served, on loopback",  \
        .details =                                                                                 \
            "Each side proves the secret to the other before a name is given. It has 16 to 4096 "  \
            "bytes; white space and line ends do not count. A tunnel needs one too."
#define TRUSTED_NETWORK_OPTION                                                                     \
    "--trusted-network", TOOL_FLAG, &given.options.trusts_network,                                 \
        "on both sides: use UCX, for RDMA and GPU-direct links. This lets anyone who can reach "   \
        "either machine read and change the data, and write to the bridge's memory"
#define DEVICE_OPTION TOOL_DEVICE_OPTION(&given.options.device, "where this side keeps the data")
#define TIMEOUT_OPTION                                                                             \
    "--timeout SECONDS", TOOL_TIME, &given.timeout_ms, "the silence after which the link is lost", \
        .default_value = "5", .least = 1000, .most = 86400000

static const tool_option serve_options[] = {
    {"NAME...", TOOL_NAMES, &given.options.served_names,
     "the names of the channels, queues and buffers to offer"},
    {"--listen ADDRESS:PORT", TOOL_TEXT, &given.options.address, "where to listen",
     .default_value = "127.0.0.1:7471"},
    {KEY_OPTION},
    {TRUSTED_NETWORK_OPTION},
    {DEVICE_OPTION},
    {TIMEOUT_OPTION},
    {0},
};

static const tool_option pull_options[] = {
    {"ADDRESS:PORT", TOOL_TEXT, &given.options.address, "the address where the server listens"},
    {"NAME", TOOL_NAME, &given.options.remote_name, "a name that the server offers"},
    {KEY_OPTION},
    {TRUSTED_NETWORK_OPTION},
    {DEVICE_OPTION},
    {TIMEOUT_OPTION},
    {"--as NAME", TOOL_NAME, &given.options.local_name, "the local name (default: the same)"},
    {"--latest", TOOL_FLAG, &given.options.is_latest,
     "send the newest frame whenever there is room for one", .details = "The writer never waits."},
    {"--follow", TOOL_FLAG, &given.options.follows,
     "reconnect after a failure, and wait for the writer's next stream"},
    {"--readers N", TOOL_COUNT, &given.options.readers,
     "local readers to wait for (default: 1; 0 with --latest)", .most = CUSHARE_MAX_READERS},
    {"--max-bytes N", TOOL_SIZE, &given.options.max_bytes,
     "the largest frame (default: 1G) or buffer (64G) to accept", .least = 1},
    {0},
};

static const tool_option key_options[] = {
    {"FILE", TOOL_FILE, &given.key_path, "the name of a new file"},
    {0},
};

static const tool_command commands[] = {
    [COMMAND_SERVE] =
        {"cushare-bridge serve", "offer channels, queues and buffers to other machines",
         "Offers the channels, work queues and versioned buffers that it is given, and no others.",
         serve_options},
    [COMMAND_PULL] = {"cushare-bridge pull", "make one of them appear on this machine",
                      "Makes a server's channel, work queue or versioned buffer appear on this "
                      "machine, with its descriptions, for ordinary readers.",
                      pull_options},
    [COMMAND_KEY] = {"cushare-bridge key", "make a secret to give to both sides",
                     "Writes a new secret, which only you can read, to give to both sides.",
                     key_options},
    [COMMAND_COUNT] = {0},
};

static const tool_variable environment[] = {
    {"CUSHARE_*", "The variables of cushare(1) apply."},
    {"UCX_*", "With --trusted-network, UCX's own variables apply, such as UCX_TLS. UCX keeps to "
              "the connection's interface, unless UCX_NET_DEVICES is set."},
    {0},
};

const tool_program tool_command_line = {
    .command =
        {"cushare-bridge", "carry cushare channels and buffers to another machine",
         "Carries channels, work queues and versioned buffers to another machine, through one "
         "port, under TLS 1.3.",
         .details =
             "If the link is cut, silent or tampered with, readers get their whole frames and then "
             "CUSHARE_PEER_LOST. If one of them dies with frames unread, the writer learns it.",
         .commands = commands},
    .environment = environment,
    .exit_status = "0 when the stream has ended or its last reader has left, with nothing lost; 1 "
                   "for failure; 2 for wrong usage.",
    .examples = "cushare-bridge key camera.key\n"
                "cushare-bridge serve --listen 192.0.2.1:7471 --key camera.key camera\n"
                "cushare-bridge pull 192.0.2.1:7471 camera --key camera.key --follow",
    .see_also = "cushare(1)",
};
