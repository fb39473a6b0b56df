/* The two strings that CreateProcess takes in place of arrays. The caller frees each. */
#ifndef CS_WIN32_COMMAND_H
#define CS_WIN32_COMMAND_H

#include "system.h"

/* Quoted so that the C runtime, and CommandLineToArgvW, give back the same arguments. */
cushare_status cs_command_line(const char *const *argv, wchar_t **line);
/* This process's variables, with `overrides` ("NAME=value", NULL-ended, or NULL) laid over them. */
cushare_status cs_command_environment(const char *const *overrides, wchar_t **block);

#endif
