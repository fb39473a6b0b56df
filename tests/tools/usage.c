/* Help, versions, wrong usage, and the numbers that people type. */
#include "run.h"
#include "shared/units.h"

static void help_and_version(void) {
    static const char *const commands[] = {"demo", "send",   "recv",  "put", "get",
                                           "ls",   "keeper", "bench", "run"};
    const char *overview = RUN(0, "cushare", "--help")->out;
    for (size_t i = 0; i < CS_COUNT(commands); i++) {
        CHECK_TEXT(overview, text_of("  %s ", commands[i]));
        const run *help = RUN(0, "cushare", commands[i], "--help");
        CHECK_TEXT(help->out, text_of("Usage: cushare %s", commands[i]));
        CHECK_SAME_TEXT(help->err, "");
    }
    CHECK_SAME_TEXT(RUN(0, "cushare", "-h")->out, overview);
    CHECK_SAME_TEXT(RUN(0, "cushare", "help")->out, overview);
    CHECK_SAME_TEXT(RUN(2, "cushare")->err, overview);
    CHECK_SAME_TEXT(RUN(0, "cushare", "help", "send")->out, RUN(0, "cushare", "send", "-h")->out);
    CHECK_TEXT(RUN(0, "cushare-probe", "--help")->out, "Usage: cushare-probe");
    const char *version = text_of("cushare %s\n", cushare_version());
    CHECK_SAME_TEXT(RUN(0, "cushare", "--version")->out, version);
    CHECK_SAME_TEXT(RUN(0, "cushare", "recv", "--version")->out, version);
    CHECK_SAME_TEXT(RUN(0, "cushare-probe", "--version")->out,
                    text_of("cushare-probe %s\n", cushare_version()));
}

static void wrong_usage(void) {
    static const struct {
        const char *words[7];
        const char *message;
    } mistakes[] = {
        {{"cushare", "sned"}, "unknown command \"sned\""},
        {{"cushare", "\033[2J"}, "unknown command \"\\x1b[2J\""},
        {{"cushare", "probe"}, "run cushare-probe"},
        {{"cushare", "--json", "ls"}, "a command comes before"},
        {{"cushare", "send"}, "NAME is missing; give the channel"},
        {{"cushare", "send", ""}, "the name is empty"},
        {{"cushare", "send", "-x"}, "put -- before"},
        {{"cushare", "send", "a", "b", "c"}, "unexpected argument \"c\""},
        {{"cushare", "send", "a", "--frame"}, "unknown option \"--frame\""},
        {{"cushare", "send", "a", "--frame-bytes"}, "--frame-bytes needs a value"},
        {{"cushare", "send", "a", "--frame-bytes=0"}, "a size from 1 B to 1 TiB"},
        {{"cushare", "send", "a", "--frame-bytes", "2T"}, "not \"2T\""},
        {{"cushare", "send", "a", "--readers", "257"}, "from 0 to 256"},
        {{"cushare", "send", "a", "--readers="}, "not \"\""},
        {{"cushare", "send", "a", "--json=yes"}, "--json takes no value"},
        {{"cushare", "recv", "a", "--timeout", "-1"}, "a number of seconds"},
        {{"cushare", "recv", "a", "--timeout=1", "--timeout=2"}, "--timeout is given twice"},
        {{"cushare", "recv", "a", "--device", "gpu"}, "a GPU's number, host or auto"},
        {{"cushare", "recv", "a", "--device", "4294967296"}, "a GPU's number"},
        {{"cushare", "recv", "a", "--readers", "2"}, "unknown option \"--readers\""},
        {{"cushare", "recv", "a", "--format", "frame"}, "--format needs bytes or frames"},
        {{"cushare", "recv", "a", "--format", "bytes frames"}, "--format needs bytes or frames"},
        {{"cushare", "help", "sned"}, "unknown command \"sned\""},
        {{"cushare", "demo", "--frames", "0"}, "from 1 to"},
        {{"cushare", "run"}, "PROGRAM is missing"},
        {{"cushare", "run", "--"}, "PROGRAM is missing"},
        {{"cushare", "run", "--mend", "some", "a"}, "--mend needs all, ipc, torch or none"},
        {{"cushare", "run", "--simulate", "error-72", "a"}, "linux, error-71, error-801, vmm-only"},
        {{"cushare", "run", "--simulate=", "a"}, "or exclusive, not \"\""},
        {{"cushare", "put"}, "is missing"},
        {{"cushare", "put", "a", "--ttl", "0"}, "above 0"},
        {{"cushare", "get"}, "TICKET|NAME is missing"},
        {{"cushare", "ls", "a"}, "unexpected argument"},
        {{"cushare", "keeper", "--name="}, "the name is empty"},
        {{"cushare-probe", "a"}, "unexpected argument"},
        {{"cushare-probe", "--require", "fast"}, "--require needs gpu, zero-copy"},
        {{"cushare-probe", "--explain", "what"}, "--explain needs"},
        {{"cushare-probe", "--explain=3", "--bench"}, "does not go with"},
        {{"cushare-probe", "--device", "1"}, "CUDA_VISIBLE_DEVICES"},
    };
    for (size_t i = 0; i < CS_COUNT(mistakes); i++) {
        const run *refused = ENDS(run_start(NULL, mistakes[i].words), 2);
        CHECK_TEXT(refused->err, mistakes[i].message);
        CHECK_TEXT(refused->err, " --help'");
        CHECK_SAME_TEXT(refused->out, "");
    }
    CHECK_TEXT(RUN(2, "cushare", "recv", text_of("%0256d", 0))->err, "at most 255");
}

typedef struct spelling {
    const char *text;
    uint64_t value;
} spelling;

static void check_spellings(bool (*parse)(const char *, uint64_t *), const spelling *good) {
    static const char *const nonsense[] = {"",    "-1",  "+1",    "1e3", "0x10",
                                           "nan", "inf", "1,024", "1.",  "1.2.3",
                                           "4 4", "M",   "4X",    ".",   " 1"};
    uint64_t value;
    for (; good->text; good++) {
        CHECK(parse(good->text, &value));
        CHECK_EQUAL(value, good->value);
    }
    for (size_t i = 0; i < CS_COUNT(nonsense); i++) {
        CHECK(!parse(nonsense[i], &value));
    }
}

static void numbers(void) {
    static const char huge[] = "99999999999999999999999";
    static const spelling sizes[] = {{"1", 1},
                                     {"010", 10},
                                     {"512b", 512},
                                     {"64k", 65536},
                                     {"4M", 4194304},
                                     {"4 MiB", 4194304},
                                     {"4Mi", 4194304},
                                     {"4MB", 4000000},
                                     {"1.5G", 1610612736},
                                     {"1T", CS_GIB << 10},
                                     {huge, UINT64_MAX},
                                     {NULL, 0}};
    static const spelling times[] = {{"0", 0},           {"2", 2000},     {".5", 500},
                                     {"1.1", 1100},      {"0.0001", 1},   {"250ms", 250},
                                     {"5m", 300000},     {"2H", 7200000}, {"1d", 86400000},
                                     {huge, UINT64_MAX}, {NULL, 0}};
    static const spelling counts[] = {{"0", 0}, {"256", 256}, {huge, UINT64_MAX}, {NULL, 0}};
    uint64_t value;
    check_spellings(tool_parse_size, sizes);
    check_spellings(tool_parse_time, times);
    check_spellings(tool_parse_count, counts);
    CHECK(!tool_parse_size("1.000", &value));
    CHECK_SAME_TEXT(tool_size_text(0).text, "0 B");
    CHECK_SAME_TEXT(tool_size_text(1536).text, "1.5 KiB");
    CHECK_SAME_TEXT(tool_size_text(5 * CS_GIB).text, "5 GiB");
    CHECK_SAME_TEXT(tool_rate_text(0, 0).text, "0 B/s");
    CHECK_SAME_TEXT(tool_rate_text(999999999, CS_SECOND).text, "1.0 GB/s");
    CHECK_SAME_TEXT(tool_rate_text(850000000, CS_SECOND).text, "850 MB/s");
}

const test_case usage_cases[] = {
    {"usage/help-and-version", help_and_version, ON_HOST, 0},
    {"usage/wrong", wrong_usage, ON_HOST, 0},
    {"usage/numbers", numbers, ON_HOST, 0},
    {NULL, NULL, 0, 0},
};
