#include "shared/progress.h"
#include "shared/print.h"
#include "shared/units.h"

#include <string.h>

/* A terminal echoes Ctrl-C after the line, as ^C. */
enum { ECHO_COLUMNS = 2 };
enum { BAR_COLUMNS = 20 };

static bool disabled;
static int shown_bytes;
static uint64_t next_update_ns;

void tool_progress(const char *format, ...) {
    if (disabled || !tool_is_terminal(TOOL_STDERR)) {
        disabled = true;
        return;
    }
    char text[256];
    char line[TOOL_COLUMNS - ECHO_COLUMNS + 1];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    cs_text_printable(line, sizeof line, text);
    tool_print(TOOL_STDERR, "\r%*s\r%s", shown_bytes, "", line);
    shown_bytes = (int)strlen(line);
}

void tool_progress_bytes(uint64_t bytes, uint64_t total, uint64_t started_ns) {
    uint64_t now = cushare_now_ns();
    if (now < next_update_ns) {
        return;
    }
    next_update_ns = now + 100 * CS_MILLISECOND;
    char bar[BAR_COLUMNS + 4] = "";
    char share[64] = "";
    if (total >= bytes && total > 0) {
        double part = (double)bytes / (double)total;
        cs_format(bar, sizeof bar, "[%-*.*s] ", BAR_COLUMNS, (int)(part * BAR_COLUMNS),
                  "####################");
        cs_format(share, sizeof share, " of %s (%d%%)", tool_size_text(total).text,
                  (int)(100 * part));
    }
    tool_progress("%s%s%s, %s", bar, tool_size_text(bytes).text, share,
                  tool_rate_text(bytes, now - started_ns).text);
}

void tool_progress_clear(void) {
    if (shown_bytes > 0) {
        tool_print(TOOL_STDERR, "\r%*s\r", shown_bytes + ECHO_COLUMNS, "");
        shown_bytes = 0;
    }
}

void tool_progress_disable(void) {
    tool_progress_clear();
    disabled = true;
}
