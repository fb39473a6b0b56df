/* The commands of `cushare`. Each gets its own name as argv[0], and returns the exit code. */
#ifndef TOOL_COMMANDS_H
#define TOOL_COMMANDS_H

int send_main(int argc, char **argv);
int recv_main(int argc, char **argv);
int demo_main(int argc, char **argv);
int put_main(int argc, char **argv);
int get_main(int argc, char **argv);
int load_main(int argc, char **argv);
int save_main(int argc, char **argv);
int rm_main(int argc, char **argv);
int ls_main(int argc, char **argv);
int top_main(int argc, char **argv);
int keeper_main(int argc, char **argv);
int bench_main(int argc, char **argv);

#endif
