/* The part of JSON Schema that the probe's schema uses. Any other keyword fails the test, so the
 * schema cannot promise what is not checked. */
#include "run.h"

typedef struct checker {
    const cJSON *root;
    const char *problem;
} checker;

static bool has_type(const cJSON *value, const char *type) {
    if (strcmp(type, "integer") == 0) {
        return cJSON_IsNumber(value) && value->valuedouble == (double)(int64_t)value->valuedouble;
    }
    const char *actual = cJSON_IsObject(value)   ? "object"
                         : cJSON_IsArray(value)  ? "array"
                         : cJSON_IsString(value) ? "string"
                         : cJSON_IsBool(value)   ? "boolean"
                         : cJSON_IsNumber(value) ? "number"
                                                 : "null";
    return strcmp(type, actual) == 0;
}

static bool has_any_type(const cJSON *value, const cJSON *types) {
    bool found = cJSON_IsString(types) && has_type(value, types->valuestring);
    for (const cJSON *type = types->child; type; type = type->next) {
        found |= has_type(value, type->valuestring);
    }
    return found;
}

static bool is_one_of(const cJSON *value, const cJSON *choices) {
    bool found = false;
    for (const cJSON *choice = choices->child; choice; choice = choice->next) {
        found |= cJSON_Compare(value, choice, true) != 0;
    }
    return found;
}

static void check(checker *self, const cJSON *schema, const cJSON *value, const char *path);

static void check_members(checker *self, const cJSON *properties, const cJSON *value,
                          const char *path) {
    for (const cJSON *member = value->child; member; member = member->next) {
        const char *inner = text_of("%s.%s", path, member->string);
        const cJSON *schema = tool_json_get(properties, member->string);
        if (schema) {
            check(self, schema, member, inner);
        } else if (!strstr(path, ".bench.results")) { /* `cushare bench` describes those */
            self->problem = text_of("%s is not in the schema", inner);
        }
    }
}

static bool satisfies(checker *self, const cJSON *rule, const cJSON *value, const char *path) {
    const char *keyword = rule->string;
    if (strcmp(keyword, "type") == 0) {
        return has_any_type(value, rule);
    }
    if (strcmp(keyword, "enum") == 0) {
        return is_one_of(value, rule);
    }
    if (strcmp(keyword, "const") == 0) {
        return cJSON_Compare(value, rule, true);
    }
    if (strcmp(keyword, "minimum") == 0) {
        return !cJSON_IsNumber(value) || value->valuedouble >= rule->valuedouble;
    }
    if (strcmp(keyword, "minItems") == 0) {
        return cJSON_GetArraySize(value) >= rule->valueint;
    }
    bool complete = true;
    if (strcmp(keyword, "required") == 0) {
        for (const cJSON *key = rule->child; key; key = key->next) {
            complete &= tool_json_get(value, key->valuestring) != NULL;
        }
    } else if (strcmp(keyword, "properties") == 0) {
        check_members(self, rule, value, path);
    } else if (strcmp(keyword, "items") == 0) {
        for (const cJSON *item = value->child; item; item = item->next) {
            check(self, rule, item, text_of("%s[]", path));
        }
    } else if (strcmp(keyword, "$ref") == 0) {
        const char *name = rule->valuestring + strlen("#/$defs/");
        check(self, tool_json_get(tool_json_get(self->root, "$defs"), name), value, path);
    } else {
        CHECK_TEXT(keyword, "$schema|$defs|title|description");
    }
    return complete;
}

static void check(checker *self, const cJSON *schema, const cJSON *value, const char *path) {
    CHECK(schema);
    for (const cJSON *rule = schema->child; rule && !self->problem[0]; rule = rule->next) {
        if (!satisfies(self, rule, value, path)) {
            self->problem = text_of("%s breaks \"%s\"", path, rule->string);
        }
    }
}

const char *report_problem(const cJSON *report) {
    const char *schema = read_file(SOURCE_DIR "/tools/probe/cushare-probe.schema.json", NULL);
    CHECK(schema);
    checker self = {.root = parse_json(schema), .problem = ""};
    check(&self, self.root, report, "report");
    return self.problem;
}

void check_report(const cJSON *report) {
    CHECK_SAME_TEXT(report_problem(report), "");
}
