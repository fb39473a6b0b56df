/* With a real GPU nothing is made to fail, and the CUDA runtime's own calls are left alone. */
#include "scenario.h"

const char *const system_calls[] = {"cJSON", "cs_os_memory_map", NULL};
