/* Text for people and JSON for programs, on the standard streams. Nothing is buffered. */
#ifndef TOOL_PRINT_H
#define TOOL_PRINT_H

#include "arguments/parse.h"
#include "shared/support.h"
#include "shared/os.h"

#include <cjson/cJSON.h>

/* Error messages start with this, such as "cushare send". tool_read_command_line() sets it. */
extern const char *tool_name;

/* Use these in place of printf, which garbles UTF-8 on a Windows console. */
void tool_print(uv_file stream, const char *format, ...) CS_PRINTF(2, 3);
/* Prints text of any length, as it is. */
void tool_print_text(uv_file stream, const char *text);
/* Prints `lead` as it is, then `text` made printable and wrapped at TOOL_COLUMNS. The lead must
 * take up `indent` columns, by which later lines are indented. */
void tool_print_wrapped(uv_file stream, const char *lead, int indent, const char *text);
/* Prints `json`, on one line unless `indented`, and deletes it. */
void tool_print_json(uv_file stream, cJSON *json, bool indented);

/* Prints "NAME: message" on stderr, made printable, and returns TOOL_FAILURE. */
int tool_error(const char *format, ...) CS_PRINTF(1, 2);
/* Fails if anything printed on stdout could not be written. */
cushare_status tool_check_stdout(void);
/* The exit code for `status`, after printing the thread's message or a failure of stdout. */
int tool_exit_code(cushare_status status);

bool tool_is_terminal(uv_file stream);

#endif
