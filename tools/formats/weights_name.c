#include "formats/weights_name.h"

#include <stdlib.h>
#include <string.h>

#define SUFFIX ".safetensors"
#define DIGITS "0123456789"

bool weights_name_ends_with(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length >= strlen(suffix) && strcmp(name + length - strlen(suffix), suffix) == 0;
}

static void cut(char *part, size_t length) {
    memmove(part, part + length, strlen(part + length) + 1);
}

/* Finds "-00001-of-00002" in the family, and takes it out. */
static bool take_numbers(weights_name *parsed) {
    for (char *dash = strchr(parsed->family, '-'); dash; dash = strchr(dash + 1, '-')) {
        char *of = dash + 1 + strspn(dash + 1, DIGITS);
        if (of > dash + 1 && strncmp(of, "-of-", 4) == 0 && strspn(of + 4, DIGITS) > 0) {
            char *end;
            parsed->number = strtoul(dash + 1, NULL, 10);
            parsed->total = strtoul(of + 4, &end, 10);
            cut(dash, (size_t)(end - dash));
            return true;
        }
    }
    return false;
}

weights_name weights_name_parse(const char *name) {
    weights_name parsed = {WEIGHTS_NONE};
    cs_text_copy(parsed.family, sizeof parsed.family, name[0] == '.' ? "" : name);
    char *family = parsed.family;
    char *suffix = strstr(family, SUFFIX ".");
    if (weights_name_ends_with(family, SUFFIX)) {
        family[strlen(family) - strlen(SUFFIX)] = '\0';
        parsed.kind = take_numbers(&parsed) ? WEIGHTS_SHARD : WEIGHTS_WHOLE;
    } else if (suffix && strstr(suffix, ".index.") && weights_name_ends_with(family, ".json")) {
        /* Releases differ in where they put the variant, so it is whatever else the name has. */
        family[strlen(family) - strlen(".json")] = '\0';
        cut(strstr(suffix, ".index"), strlen(".index"));
        cut(suffix, strlen(SUFFIX));
        parsed.kind = WEIGHTS_INDEX;
    }
    return parsed;
}
