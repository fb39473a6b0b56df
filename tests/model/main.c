/* Checks the ring and the buffers' claims in every interleaving of some small scenarios; then takes
 * out each essential step in turn, and checks that the search finds what goes wrong. With an
 * argument, it runs only what has that text in its name, and prints the way to each violation. */
#include "report.h"

#include <stdio.h>
#include <string.h>

static const char *filter = "";
static int failures;
static unsigned long states;

bool is_chosen(const char *name) {
    return strstr(name, filter) != NULL;
}

bool explains_mutants(void) {
    return filter[0] != '\0';
}

void report_scenario(const char *name, verdict found) {
    printf("%s %s: %lu states, %s\n", found.violation ? "FAIL" : "ok  ", name,
           (unsigned long)found.states, found.violation ? found.violation : "all sound");
    fflush(stdout);
    failures += found.violation != NULL;
    states += found.states;
}

void report_mutant(const char *scenario_name, const char *name, const char *expected,
                   verdict found) {
    bool is_caught = found.violation && strcmp(found.violation, expected) == 0;
    printf("%s %s, with %s: %s\n", is_caught ? "ok  " : "FAIL", scenario_name, name,
           found.violation ? found.violation : "nothing was noticed");
    fflush(stdout);
    failures += !is_caught;
}

int main(int argc, char **argv) {
    filter = argc > 1 ? argv[1] : "";
    check_buffers();
    check_ring();
    printf("%lu states of the unchanged code; %d failed\n", states, failures);
    return failures != 0;
}
