/* Prints the table that it is linked with as JSON, for tests/programs/test_manuals.py. It uses
 * none of the code that words a table, since that is what the tests check. */
#include "arguments/table.h"

#include <cjson/cJSON.h>
#include <stdio.h>

static void add_command(cJSON *list, const tool_command *command) {
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToArray(list, entry);
    cJSON_AddStringToObject(entry, "name", command->name);
    cJSON_AddStringToObject(entry, "summary", command->summary);
    cJSON_AddStringToObject(entry, "description", command->description);
    cJSON *options = cJSON_AddArrayToObject(entry, "options");
    for (const tool_option *option = command->options; option->name; option++) {
        entry = cJSON_CreateObject();
        cJSON_AddItemToArray(options, entry);
        cJSON_AddStringToObject(entry, "name", option->name);
        cJSON_AddStringToObject(entry, "help", option->help ? option->help : "");
        cJSON_AddStringToObject(entry, "details", option->details ? option->details : "");
        cJSON_AddStringToObject(entry, "default",
                                option->default_value ? option->default_value : "");
        cJSON_AddStringToObject(entry, "choices", option->choices ? option->choices : "");
        cJSON_AddBoolToObject(entry, "is_file", option->kind == TOOL_FILE);
    }
}

int main(void) {
    const tool_command *program = &tool_command_line.command;
    cJSON *list = cJSON_CreateArray();
    if (!program->commands) {
        add_command(list, program);
    }
    for (const tool_command *command = program->commands; command && command->name; command++) {
        add_command(list, command);
    }
    char *text = cJSON_Print(list);
    bool is_printed = text && puts(text) >= 0;
    cJSON_free(text);
    cJSON_Delete(list);
    return is_printed ? 0 : 1;
}
