#include "shared/print.h"

#include <string.h>

enum { TEXT_BYTES = 8192 };

const char *tool_name = "cushare";
static int stdout_error;

void tool_print_text(uv_file stream, const char *text) {
    for (size_t left = strlen(text), written = 0; left > 0; left -= written, text += written) {
        int error = tool_os_write(stream, text, left, &written);
        if (error) {
            stdout_error = stream == TOOL_STDOUT ? error : stdout_error;
            return;
        }
    }
}

void tool_print(uv_file stream, const char *format, ...) {
    char text[TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    tool_print_text(stream, text);
}

void tool_print_wrapped(uv_file stream, const char *lead, int indent, const char *text) {
    char printable[TEXT_BYTES];
    cs_text_printable(printable, sizeof printable, text);
    const char *next = printable;
    do {
        size_t length = tool_line_length(next, TOOL_COLUMNS - indent);
        tool_print(stream, "%*s%.*s\n", next == printable ? 0 : indent,
                   next == printable ? lead : "", (int)length, next);
        next += length + strspn(next + length, " ");
    } while (*next);
}

/* cJSON leaves DEL and the C1 controls as they are, and a terminal obeys them. */
static void write_json_text(uv_file stream, char *text) {
    char *plain = text;
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        bool is_c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        if (is_c1 || *at == 0x7f) {
            *at = '\0';
            at += is_c1;
            tool_print_text(stream, plain);
            tool_print(stream, "\\u%04x", is_c1 ? *at : 0x7fU);
            plain = (char *)at + 1;
        }
    }
    tool_print_text(stream, plain);
}

void tool_print_json(uv_file stream, cJSON *json, bool indented) {
    char *text = indented ? cJSON_Print(json) : cJSON_PrintUnformatted(json);
    if (text) {
        write_json_text(stream, text);
        tool_print_text(stream, "\n");
    } else if (stream == TOOL_STDOUT) {
        stdout_error = UV_ENOMEM;
    }
    cJSON_free(text);
    cJSON_Delete(json);
}

int tool_error(const char *format, ...) {
    char text[TEXT_BYTES / 2];
    char printable[TEXT_BYTES - 64];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    cs_text_printable(printable, sizeof printable, text);
    tool_print(TOOL_STDERR, "%s: %s\n", tool_name, printable);
    return TOOL_FAILURE;
}

cushare_status tool_check_stdout(void) {
    if (stdout_error) {
        return tool_fail(CUSHARE_SYSTEM, "cannot write to standard output: %s",
                         uv_strerror(stdout_error));
    }
    return CUSHARE_OK;
}

int tool_exit_code(cushare_status status) {
    if (status == CUSHARE_OK && tool_check_stdout() == CUSHARE_OK) {
        return TOOL_SUCCESS;
    }
    return tool_error("%s", cushare_last_error());
}

bool tool_is_terminal(uv_file stream) {
    return uv_guess_handle(stream) == UV_TTY;
}
