#include "base/name.h"
#include "base/status.h"
#include "base/text.h"

#include <string.h>

cushare_status cs_name_check(const char *name) {
    if (!name) {
        return cs_fail_null("the name");
    }
    if (!name[0]) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "the name is empty; give 1 to %d bytes of text",
                       CUSHARE_MAX_NAME_BYTES);
    }
    if (strlen(name) > CUSHARE_MAX_NAME_BYTES) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "the name is too long: %zu bytes; use at most %d",
                       strlen(name), CUSHARE_MAX_NAME_BYTES);
    }
    if (!cs_text_is_utf8(name)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "the name \"%s\" is not UTF-8; convert it", name);
    }
    return CUSHARE_OK;
}
