#include "base/options.h"
#include "base/tool_path.h"
#include "platform.h"
#include "base/capture.h"

/* The probe limits each of its own steps, so this is reached only if it is stopped. */
enum { PROBE_LIMIT_MS = 300000 };

cushare_status cushare_probe(const cushare_probe_options *options, char **json) {
    CS_CLEAR_RESULT(json);
    cushare_probe_options given;
    CS_TRY(cs_options_read(&given, sizeof given, options, "cushare_probe_options"));
    char program[CS_PATH_BYTES];
    CS_TRY(cs_tool_find("cushare-probe", given.tools_dir, program, sizeof program));
    const char *const argv[] = {program, "--json", NULL};
    return cs_capture_json(argv, cs_deadline(PROBE_LIMIT_MS), json);
}
