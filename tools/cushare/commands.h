/* The commands of `cushare`. Each reads its options from `given`, and returns the exit code. */
#ifndef TOOL_COMMANDS_H
#define TOOL_COMMANDS_H

#include "cushare/command_line.h"
#include "shared/usage.h"

int send_main(void);
int recv_main(void);
int demo_main(void);
int run_main(void);
int put_main(void);
int get_main(void);
int load_main(void);
int save_main(void);
int rm_main(void);
int ls_main(void);
int top_main(void);
int metrics_main(void);
int evict_main(void);
int keeper_main(void);
/* Passes argv[1] onward to cushare-bench, and overwrites argv[0]. */
int bench_main(char **argv);

#endif
