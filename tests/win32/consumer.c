/* An application that links the library, static or DLL, and passes itself a frame. */
#include <cushare/cushare.h>

#include <stdio.h>
#include <string.h>
#include <windows.h>

#define PATIENT_MS 30000

int main(void) {
    char name[64];
    (void)snprintf(name, sizeof name, "consumer-%lu", GetCurrentProcessId());
    cushare_context *context = NULL;
    cushare_writer *writer = NULL;
    cushare_reader *reader = NULL;
    cushare_frame *frame = NULL;
    int failed = cushare_context_create(NULL, &context) ||
                 cushare_writer_create(context, name, NULL, &writer) ||
                 cushare_reader_open(context, name, NULL, PATIENT_MS, &reader) ||
                 cushare_writer_wait_readers(writer, 1, PATIENT_MS) ||
                 cushare_writer_send(writer, name, sizeof name, NULL, NULL, PATIENT_MS) ||
                 cushare_reader_receive(reader, NULL, PATIENT_MS, &frame);
    char received[sizeof name] = "";
    failed =
        failed || cushare_copy(context, received, cushare_frame_data(frame), sizeof name, NULL) ||
        cushare_stream_synchronize(context, NULL, PATIENT_MS) || cushare_frame_release(frame, NULL);
    if (failed || strcmp(received, name) != 0) {
        (void)fprintf(stderr, "received \"%s\": %s\n", received, cushare_last_error());
        return 1;
    }
    cushare_reader_close(reader);
    cushare_writer_close(writer);
    cushare_context_close(context);
    return 0;
}
