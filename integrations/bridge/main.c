#include "transfer.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

static const char help[] =
    "Usage: cushare-bridge serve [--listen ADDRESS:PORT] [OPTION]... NAME...\n"
    "       cushare-bridge pull [OPTION]... ADDRESS:PORT NAME\n"
    "       cushare-bridge key FILE\n\n"
    "Carries channels, work queues and versioned buffers to another machine, through\n"
    "one port, under TLS 1.3. `key` makes a secret to give to both sides.\n\n"
    "  --key FILE             that secret; without it, only the same user is served,\n"
    "                         on loopback\n"
    "  --trusted-network      on both sides: use UCX, for RDMA. This lets anyone who\n"
    "                         can reach either machine read and change the data, and\n"
    "                         write to the bridge's memory\n"
    "  --device N|host|auto   where this side keeps the data (default: auto)\n"
    "  --timeout SECONDS      the silence after which the link is lost (default: 5)\n"
    "For serve:\n"
    "  --listen ADDRESS:PORT  where to listen (default: 127.0.0.1:7471)\n"
    "For pull:\n"
    "  --as NAME              the local name (default: the same)\n"
    "  --latest               send the newest frame whenever there is room for one\n"
    "  --follow               reconnect, and wait for the writer's next stream\n"
    "  --readers N            local readers to wait for (default: 1; 0 with --latest)\n"
    "  --max-bytes N          the largest frame (default: 1G) or buffer (64G)\n"
    "  --help, --version\n";

static const struct option known[] = {{"key", required_argument, NULL, 'k'},
                                      {"device", required_argument, NULL, 'd'},
                                      {"timeout", required_argument, NULL, 't'},
                                      {"listen", required_argument, NULL, 'L'},
                                      {"as", required_argument, NULL, 'a'},
                                      {"latest", no_argument, NULL, 'l'},
                                      {"follow", no_argument, NULL, 'f'},
                                      {"readers", required_argument, NULL, 'r'},
                                      {"max-bytes", required_argument, NULL, 'm'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"version", no_argument, NULL, 'v'},
                                      {"trusted-network", no_argument, NULL, 'T'},
                                      {0}};

/* A number, perhaps with one of `units` after it: each is 1024 times the last. */
static bool read_number(const char *text, const char *units, double least, double most,
                        double *number) {
    char *end;
    *number = strtod(text, &end);
    const char *unit = end[0] && !end[1] ? strchr(units, end[0]) : NULL;
    for (const char *at = units; unit && at <= unit; at++) {
        *number *= 1024;
    }
    return end != text && (unit || !end[0]) && *number >= least && *number <= most;
}

static bool read_device(const char *text, int *device) {
    double number = 0;
    bool is_host = strcmp(text, "host") == 0 || strcmp(text, "cpu") == 0;
    bool is_number =
        read_number(text + (strncmp(text, "cuda:", 5) == 0 ? 5 : 0), "", 0, 1024, &number);
    *device = is_number ? (int)number : is_host ? DEVICE_HOST : DEVICE_AUTO;
    return is_number || is_host || strcmp(text, "auto") == 0;
}

static bool take_option(int letter, bridge_options *options, const char **key_path) {
    double number = 0;
    bool is_good = true;
    switch (letter) {
    case 'k':
        *key_path = optarg;
        break;
    case 'T':
        options->trusts_network = true;
        break;
    case 'd':
        return read_device(optarg, &options->device);
    case 't':
        is_good = read_number(optarg, "", 1, 86400, &number);
        options->silence_ns = is_good ? (uint64_t)(number * 1e9) : 0;
        break;
    case 'L':
        options->address = optarg;
        break;
    case 'a':
        options->local_name = optarg;
        break;
    case 'r':
        is_good = read_number(optarg, "", 0, CUSHARE_MAX_READERS, &number);
        options->readers = is_good ? (int)number : 0;
        break;
    case 'm':
        is_good = read_number(optarg, "KMGT", 1, (double)CUSHARE_MAX_BYTES, &number);
        options->max_bytes = is_good ? (uint64_t)number : 0;
        break;
    default:
        *(letter == 'l' ? &options->is_latest : &options->follows) = true;
    }
    return is_good;
}

static int usage_error(const char *problem, const char *word) {
    say("%s%s; see cushare-bridge --help", problem, word);
    return EXIT_USAGE;
}

static int report(cushare_status status) {
    if (status != CUSHARE_OK) {
        say("%s: %s", cushare_status_name(status), cushare_last_error());
    }
    return status != CUSHARE_OK;
}

static cushare_status run(bool serves, bridge_options options, const char *key_path) {
    shared_key key;
    (void)signal(SIGPIPE, SIG_IGN);
    TOOL_TRY(options.trusts_network ? transfer_check_ucx() : CUSHARE_OK);
    TOOL_TRY(key_path ? key_read_file(key_path, &key) : CUSHARE_OK);
    options.key = key_path ? &key : NULL;
    return serves ? serve(&options) : pull(&options);
}

int main(int argc, char **argv) {
    bridge_options options = {"127.0.0.1:7471", .device = DEVICE_AUTO, .readers = -1,
                              .silence_ns = 5000 * MILLISECOND};
    const char *key_path = NULL;
    bool has_option = false;
    bool has_serve_option = false;
    bool has_pull_option = false;
    opterr = 0;
    for (int letter, index = 0; (letter = getopt_long(argc, argv, "h", known, &index)) != -1;) {
        if (letter == 'h' || letter == 'v') {
            return (letter == 'h' ? fputs(help, stdout)
                                  : printf("cushare-bridge %s\n", cushare_version())) < 0;
        }
        if (letter == '?') {
            return usage_error("this option is unknown, or lacks its value: ", argv[optind - 1]);
        }
        if (!take_option(letter, &options, &key_path)) {
            return usage_error("the value is wrong for --", known[index].name);
        }
        has_option = true;
        has_serve_option = has_serve_option || letter == 'L';
        has_pull_option = has_pull_option || strchr("alfrm", letter);
    }
    int count = argc - optind - 1;
    if (count >= 0 && strcmp(argv[optind], "key") == 0) {
        return count == 1 && !has_option
                   ? report(key_create_file(argv[optind + 1]))
                   : usage_error("give key the name of a new file, and no options", "");
    }
    bool serves = count >= 1 && strcmp(argv[optind], "serve") == 0;
    if (!serves && !(count == 2 && strcmp(argv[optind], "pull") == 0)) {
        return usage_error(
            "give serve and some names; pull, an address and a name; or key and a file", "");
    }
    if (serves ? has_pull_option : has_serve_option) {
        return usage_error("an option is not for ", argv[optind]);
    }
    options.address = serves ? options.address : argv[optind + 1];
    options.names = argv + optind + (serves ? 1 : 2);
    options.name_count = serves ? count : 1;
    options.local_name = options.local_name ? options.local_name : options.names[0];
    for (int i = 0; i < options.name_count; i++) {
        if (!options.names[i][0] || strlen(options.names[i]) > CUSHARE_MAX_NAME_BYTES) {
            return usage_error("a name has 1 to 255 bytes", "");
        }
    }
    return report(run(serves, options, key_path));
}
