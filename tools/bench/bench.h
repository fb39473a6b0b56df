/* `cushare bench`: measures the library beside raw driver calls. */
#ifndef BENCH_H
#define BENCH_H

int bench_main(int argc, char **argv);

#endif
