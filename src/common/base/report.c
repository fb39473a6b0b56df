#include "base/report.h"
#include "base/text.h"

#include <inttypes.h>

/* The C library's gmtime() is not safe in threads, and MSVC and POSIX differ on its stand-in. */
cs_phrase cs_time_text(uint64_t unix_ms) {
    unsigned char month_days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    uint64_t seconds = unix_ms / 1000;
    uint64_t day = seconds / 86400;
    unsigned year = 1970;
    unsigned month = 0;
    while (day >= month_days[month]) {
        day -= month_days[month];
        month = (month + 1) % 12;
        year += month == 0;
        month_days[1] = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) ? 29 : 28;
    }
    cs_phrase time;
    cs_format(time.text, sizeof time.text, "%u-%02u-%02uT%02u:%02u:%02u.%03uZ", year, month + 1,
              (unsigned)day + 1, (unsigned)(seconds / 3600 % 24), (unsigned)(seconds / 60 % 60),
              (unsigned)(seconds % 60), (unsigned)(unix_ms % 1000));
    return time;
}

cs_phrase cs_reader_title(uint64_t id, int64_t pid, const char *program) {
    cs_phrase title;
    char process[32] = "in another container";
    if (pid) {
        cs_format(process, sizeof process, "process %" PRId64, pid);
    }
    cs_format(title.text, sizeof title.text, "reader %" PRIu64 " (%s%s%s)", id, process,
              program[0] ? ", " : "", program);
    return title;
}

uint64_t cs_ms_since(uint64_t stamp_ns) {
    uint64_t now = stamp_ns ? cushare_now_ns() : 0;
    return stamp_ns ? cs_max((now - cs_min(now, stamp_ns)) / CS_MILLISECOND, 1) : 0;
}

void cs_summarise_stall(cushare_connection *connection, const char *title, uint64_t ms) {
    /* A writer that is merely faster than its reader waits for a moment at every frame. */
    if (ms >= CS_STALL_AFTER / CS_MILLISECOND) {
        cs_append(connection->summary, sizeof connection->summary,
                  "; " CS_STALL_LEAD "%" PRIu64 " s for %s", ms / 1000, title);
    }
}
