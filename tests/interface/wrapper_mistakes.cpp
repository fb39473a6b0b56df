// The compiler must warn once of each mistake, and of nothing else. check_mistakes.cmake counts.
#include <cushare/cushare.hpp>

#include <cstring>

// NOLINTBEGIN
void mistakes(cushare::Writer &writer, cushare::Reader &reader, cushare::Client &client) {
    writer.acquire(1);
    writer.try_acquire(1);
    reader.try_receive();
    reader.try_receive_batch(1);
    client.acquire(1);
    client.try_receive(1);
}

void late_write(cushare::Buffer &buffer) {
    int *published = buffer.acquire(CUSHARE_ACCESS_WRITE).data<int>();
    *published = 1;
}
// NOLINTEND

void no_mistakes(cushare::Buffer &buffer, cushare::Reader &reader, const char *text) {
    *buffer.acquire(CUSHARE_ACCESS_WRITE).data<int>() = 1;
    std::memcpy(buffer.acquire(CUSHARE_ACCESS_WRITE).data(), text, 4096);
    reader.receive();
}
