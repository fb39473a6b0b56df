/* What a plug-in offers its host. Each call returns NULL, or the text of its failure. */
#ifndef PLUGIN_H
#define PLUGIN_H

#ifdef _WIN32
#define PLUGIN_EXPORT __declspec(dllexport)
#else
#define PLUGIN_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum { PLUGIN_TIMEOUT_MS = 60000 };

typedef struct plugin_calls {
    const char *(*version)(void);
    const char *(*create_writer)(const char *name);
    const char *(*open_reader)(const char *name);
    const char *(*send)(int number);
    const char *(*receive)(int *number);
    /* Closing the context first leaves the rest of the work to the library's threads. */
    void (*close)(int context_first);
} plugin_calls;

PLUGIN_EXPORT const plugin_calls *plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif
