/* What main.c and the tables of scenarios ask of each other. */
#ifndef MODEL_REPORT_H
#define MODEL_REPORT_H

#include "search.h"

void check_ring(void);
void check_buffers(void);

bool is_chosen(const char *name);
bool explains_mutants(void);
/* A scenario passes with no violation, and a mutant with the expected one. */
void report_scenario(const char *name, verdict found);
void report_mutant(const char *scenario_name, const char *name, const char *expected,
                   verdict found);

#endif
