// The C++ wrapper, on the host. docs/install.md quotes the first two functions.
#include <cushare/cushare.hpp>

#include "require.h"

#include <cstring>

using namespace std::chrono_literals;

struct CUstream_st;

namespace {

void send_numbers(cushare::Writer &writer) {
    for (int number = 1; number <= 3; number++) {
        cushare::Frame frame = writer.acquire(sizeof number);
        *frame.data<int>() = number; // a host context; on a GPU, launch a kernel
        frame.publish();
    }
    writer.close();
}

int add_numbers(cushare::Reader &reader) {
    int sum = 0;
    while (auto frame = reader.receive()) { // released at the end of each turn
        sum += *frame->data<const int>();
    }
    return sum;
}

template <class Call> cushare_status thrown_by(Call call) {
    try {
        call();
    } catch (const cushare::Error &error) {
        REQUIRE(std::strlen(error.what()) > 0);
        return error.status();
    }
    return CUSHARE_OK;
}

// Whether the member function takes these arguments.
#define TAKES(Class, member, ...)                                                                  \
    is_callable<cushare::Class>([](auto &self) -> decltype(void(self.member(__VA_ARGS__))) {})

template <class Class, class Call> constexpr bool is_callable(Call) {
    return std::is_invocable_v<Call, Class &>;
}

// A last 0 would be the stream and wait for ever. Before a timeout, it is plainly the stream.
#define REFUSES_LAST_ZERO(Class, member, ...)                                                      \
    REQUIRE(!TAKES(Class, member, __VA_ARGS__) && TAKES(Class, member, __VA_ARGS__, 1s))

void zero_is_no_timeout() {
    REFUSES_LAST_ZERO(Context, synchronize, 0);
    REFUSES_LAST_ZERO(Writer, acquire, 1, 0);
    REFUSES_LAST_ZERO(Writer, send, "", 1, 0);
    REFUSES_LAST_ZERO(Writer, send, "", 1, cushare_description{}, 0);
    REFUSES_LAST_ZERO(Writer, relay, std::declval<cushare::Frame>(), 0);
    REFUSES_LAST_ZERO(Reader, receive, 0);
    REFUSES_LAST_ZERO(Reader, receive, 0U);
    REFUSES_LAST_ZERO(Reader, receive_batch, 1, 0);
    REFUSES_LAST_ZERO(Client, acquire, 1, cushare_description{}, 0);
    REFUSES_LAST_ZERO(Client, send, "", 1, cushare_description{}, 0);
    REFUSES_LAST_ZERO(Client, receive, 1, 0);
    REFUSES_LAST_ZERO(Client, receive_any, std::declval<uint64_t &>(), 0);
    REFUSES_LAST_ZERO(Buffer, acquire, CUSHARE_ACCESS_READ, 0, 0);
    REQUIRE(TAKES(Reader, receive, std::declval<CUstream_st *>()));
    REQUIRE(TAKES(Reader, receive, nullptr) && TAKES(Writer, send, "", 1, {}, nullptr));
}

struct StreamView {
    operator CUstream_st *() const {
        return nullptr;
    }
};

void only_a_stream_is_a_stream(const cushare::Context &context) {
    REQUIRE(context.try_synchronize(StreamView{}));
    REQUIRE(!TAKES(Writer, send, "", 1, std::declval<cushare_description *>()));
    REQUIRE(!TAKES(Writer, acquire, 1, std::declval<cushare_description *>()));
    REQUIRE(!TAKES(Reader, receive, std::declval<int *>()));
    REQUIRE(!TAKES(Reader, try_receive, std::declval<CUstream_st **>(), 1s));
    REQUIRE(!TAKES(Context, order, nullptr, std::declval<char(&)[2]>()));
    REQUIRE(!TAKES(Buffer, close_after, std::declval<float *>()));
    REQUIRE(TAKES(Reader, receive, std::declval<void *>()));
    REQUIRE(TAKES(Reader, receive, {}, 1s));
    REQUIRE(TAKES(Context, order, 0, NULL) && TAKES(Reader, try_receive, 0));
}

void channels_are_polled(const cushare::Context &context, const std::string &name) {
    cushare_writer_options options{};
    options.slots = 2;
    cushare::Writer writer(context, name, options);
    REQUIRE(!writer.try_wait_readers(1) && context.try_synchronize());
    cushare::Reader reader(context, name);
    REQUIRE(writer.try_wait_readers(1, 60s));
    REQUIRE(writer.connections().at(0).transport == CUSHARE_TRANSPORT_HOST);
    REQUIRE(!reader.try_receive().ended() && !reader.try_receive_batch(2));
    REQUIRE(writer.try_send("a", 1) && writer.try_send("b", 1, cushare_description{}));
    REQUIRE(!writer.try_send("c", 1) && !writer.try_send("c", 1, cushare_description{}));
    REQUIRE(writer.try_flush(60s) && !writer.try_drain());
    std::optional<cushare::Frame> first = reader.try_receive(nullptr, 60s);
    REQUIRE(!writer.try_relay(first.value()));
    static_assert(!std::is_reference_v<decltype(reader.try_receive_batch(1).value())>);
    static_assert(!std::is_reference_v<decltype(*reader.try_receive_batch(1))>);
    std::string letters;
    for (cushare::Frame &frame : reader.try_receive_batch(1, nullptr, 60s).value()) {
        letters += *frame.data<char>();
    }
    REQUIRE(letters == "b");
    first.reset();
    REQUIRE(writer.try_drain(60s));
    REQUIRE(thrown_by([&] { (void)writer.try_send(nullptr, 1); }) == CUSHARE_INVALID_ARGUMENT);
    writer.close();
    REQUIRE(reader.try_receive_batch(2, nullptr, 60s).ended());
}

void requests_are_polled(const cushare::Context &context, const std::string &name) {
    cushare_reader_options options{};
    options.serves_requests = 1;
    cushare::Reader server = cushare::Reader::create(context, name, options);
    cushare::Client client(context, name);
    uint64_t first = client.try_send("a", 1, {}, nullptr, 60s).value();
    client.try_acquire(1, {}, nullptr, 60s).value().publish();
    uint64_t any = first;
    REQUIRE(!client.try_receive(first) && !client.try_receive_any(any));
    server.receive().value().reply("x", 1);
    server.receive().value().reply("y", 1);
    REQUIRE(*client.try_receive(first, nullptr, 60s).value().data<char>() == 'x');
    REQUIRE(client.try_receive_any(any, nullptr, 60s) && any == first + 1);
}

void buffers_are_polled(const cushare::Context &context, const std::string &name) {
    std::optional<cushare::Buffer> made(std::in_place, context, sizeof(int));
    made->share(name);
    cushare::Buffer opened = cushare::Buffer::open(context, name);
    auto early = opened.try_acquire(CUSHARE_ACCESS_READ, 1);
    REQUIRE(!early && !early.ended());
    *made->try_acquire(CUSHARE_ACCESS_WRITE, 0, nullptr, 60s).value().data<int>() = 7;
    REQUIRE(*opened.try_acquire(CUSHARE_ACCESS_READ, 1, nullptr, 60s).value().data<int>() == 7);
    made.reset();
    REQUIRE(opened.try_acquire(CUSHARE_ACCESS_READ, 2, nullptr, 60s).ended());
}

void the_probe_is_wrapped() {
    cushare_probe_options options{};
    options.tools_dir = "no-such-folder";
    REQUIRE(thrown_by([&] { cushare::probe_verdict(options, 60s); }) == CUSHARE_NOT_FOUND);
}

void frames_flow(const cushare::Context &context, const std::string &name) {
    cushare_writer_options options{};
    options.slots = 8;
    cushare::Writer first(context, name, options);
    REQUIRE(thrown_by([&] { cushare::Writer(context, name); }) == CUSHARE_NAME_IN_USE);
    cushare::Writer writer = std::move(first);
    cushare::Reader reader(context, name);
    writer.wait_readers(1, 60s);
    REQUIRE(reader.connection().transport == CUSHARE_TRANSPORT_HOST);
    REQUIRE(!reader.try_receive());
    REQUIRE(thrown_by([&] { reader.receive(nullptr, -1ms); }) == CUSHARE_TIMEOUT);
    context.interrupt();
    REQUIRE(thrown_by([&] { reader.receive(); }) == CUSHARE_INTERRUPTED);
    context.resume();

    // More than the ring holds, so a frame that was not given back would show.
    for (int i = 0; i < 100; i++) {
        REQUIRE(writer.try_acquire(16).has_value());
    }
    REQUIRE(writer.info().published == 0);
    send_numbers(writer);
    REQUIRE(!writer);
    REQUIRE(add_numbers(reader) == 6);
    auto polled = reader.try_receive();
    REQUIRE(!polled && polled.ended());
}

void frames_carry_descriptions(const cushare::Context &context, const std::string &name) {
    cushare::Writer writer(context, name);
    cushare::Reader reader(context, name);
    writer.wait_readers(1);
    cushare::Frame sent = writer.acquire(100);
    context.copy(sent.data(), "abc", 4);
    context.synchronize();
    sent.truncate(4);
    cushare_description description{};
    description.metadata = "note";
    description.metadata_bytes = 5;
    const cushare_tensor tensors[] = {{0, {CUSHARE_DTYPE_UINT, 8}}, {2, {CUSHARE_DTYPE_UINT, 8}}};
    const char *names[] = {"first", "third"};
    description.tensors = tensors;
    description.tensor_count = 2;
    description.names = names;
    sent.describe(description);
    sent.publish();
    REQUIRE(!sent);
    writer.send("de", 3);
    writer.flush();

    cushare::Frame frame = reader.receive().value();
    REQUIRE(frame.bytes() == 4 && std::strcmp(frame.data<char>(), "abc") == 0);
    REQUIRE(std::memcmp(frame.description().metadata, "note", 5) == 0);
    const cushare_tensor *third = cushare::find_tensor(frame.description(), "third");
    REQUIRE(third && third->offset == 2 && !cushare::find_tensor(frame.description(), "second"));
    frame = reader.receive().value();
    REQUIRE(!frame.description().names && !cushare::find_tensor(frame.description(), "third"));
    REQUIRE(frame.info().sequence == 2);
    REQUIRE(thrown_by([&] { writer.drain(0ms); }) == CUSHARE_TIMEOUT);
    frame.release();
    writer.drain(60s);
}

void a_stream_cut_short_has_no_end(const cushare::Context &context, const std::string &name) {
    enum Ending { scope_ends, throws, aborts };
    for (Ending ending : {scope_ends, throws, aborts}) {
        std::optional<cushare::Reader> reader;
        thrown_by([&] {
            cushare::Writer writer(context, name);
            reader.emplace(context, name);
            writer.wait_readers(1);
            writer.send("a", 1);
            if (ending == throws) {
                writer.send(nullptr, 1);
            } else if (ending == aborts) {
                writer.abort();
            }
        });
        REQUIRE(*reader.value().receive().value().data<char>() == 'a');
        REQUIRE(thrown_by([&] { REQUIRE(reader->try_receive(nullptr, 60s).ended()); }) ==
                (ending == scope_ends ? CUSHARE_OK : CUSHARE_PEER_LOST));
    }
}

void a_write_cut_short_makes_no_version(const cushare::Context &context, const std::string &name) {
    std::optional<cushare::Buffer> made(std::in_place, context, sizeof(int));
    made->share(name);
    cushare::Buffer opened = cushare::Buffer::open(context, name);
    *made->acquire(CUSHARE_ACCESS_WRITE).data<int>() = 7;
    REQUIRE(*opened.acquire(CUSHARE_ACCESS_READ, 1).data<int>() == 7);

    cushare_status status = thrown_by([&] {
        cushare::Access access = made->acquire(CUSHARE_ACCESS_WRITE);
        *access.data<int>() = 8;
        made->share("");
    });
    REQUIRE(status == CUSHARE_INVALID_ARGUMENT);
    REQUIRE(thrown_by([&] { (void)opened.acquire(CUSHARE_ACCESS_READ); }) == CUSHARE_INCOMPLETE);
    *made->acquire(CUSHARE_ACCESS_WRITE).data<int>() = 9;
    REQUIRE(*opened.acquire(CUSHARE_ACCESS_READ, 2).data<int>() == 9);

    made->acquire(CUSHARE_ACCESS_WRITE).discard();
    made.reset();
    REQUIRE(thrown_by([&] { (void)opened.acquire(CUSHARE_ACCESS_READ); }) == CUSHARE_INCOMPLETE);
}

void several_copies_never_block(const cushare::Context &context, const std::string &name) {
    cushare_buffer_options options{};
    options.max_copies = 3;
    cushare::Buffer made(context, sizeof(int), options);
    made.share(name);
    *made.acquire(CUSHARE_ACCESS_OVERWRITE).data<int>() = 7;
    cushare::Buffer opened = cushare::Buffer::open(context, name);
    cushare::Access first = opened.acquire(CUSHARE_ACCESS_READ, 1);
    *made.acquire(CUSHARE_ACCESS_WRITE).data<int>() += 1;
    REQUIRE(*first.data<int>() == 7);
    first.release();
    REQUIRE(*opened.acquire(CUSHARE_ACCESS_READ, 2).data<int>() == 8);
    REQUIRE(thrown_by([&] { context.remove_buffer(name + "-none"); }) == CUSHARE_NOT_FOUND);
}

void tickets_open_exports(const cushare::Context &context) {
    const char text[] = "weights";
    cushare::Buffer made =
        cushare::Buffer::export_from(context, text, sizeof text, CUSHARE_EXPORT_COPY);
    {
        cushare::Buffer opened = cushare::Buffer::open_ticket(context, made.share_ticket());
        cushare::Access access = opened.acquire(CUSHARE_ACCESS_READ);
        REQUIRE(opened.bytes() == sizeof text && std::strcmp(opened.data<char>(), text) == 0);
        REQUIRE(opened.info().id == made.info().id && opened.description().tensor_count == 0);
        REQUIRE(opened.connection().transport == CUSHARE_TRANSPORT_HOST);
        access.release();
        REQUIRE(!made.try_wait_unshared());
    }
    made.wait_unshared(60s);
    REQUIRE(made.try_wait_unshared());
}

void a_failed_release_throws(const cushare::Context &context, const std::string &name) {
    cushare_context_options options{};
    options.location = CUSHARE_LOCATION_HOST;
    cushare::Context other(options);
    cushare::Buffer made(context, sizeof(int));
    made.share(name);
    cushare::Buffer opened = cushare::Buffer::open(other, name);
    cushare::Access access = opened.acquire(CUSHARE_ACCESS_READ);
    REQUIRE(!cushare::wait_any({made.waitable()}, 0s));
    made.evict(made.holders().at(0).id);
    made.acquire(CUSHARE_ACCESS_WRITE).release();
    REQUIRE(thrown_by([&] { access.release(); }) == CUSHARE_INCOMPLETE);
    REQUIRE(!access);
}

void pools_give_ranges(const cushare::Context &context) {
    cushare::Pool pool(context);
    cushare::Buffer range = pool.allocate(100);
    std::string ticket = range.share_ticket();
    REQUIRE(cushare::ticket_info(ticket).bytes == 100 && pool.info().used_bytes >= 100);
    context.revoke_ticket(ticket);
    REQUIRE(thrown_by([&] { cushare::Buffer::open_ticket(context, ticket); }) ==
            CUSHARE_TICKET_REVOKED);
    range.close_after(nullptr);
    REQUIRE(!range && context.list().find("\"keepers\"") != std::string::npos);
    REQUIRE(thrown_by([&] { context.evict("nobody has this name", 1); }) == CUSHARE_NOT_FOUND);
}

void requests_are_answered(const cushare::Context &context, const std::string &name) {
    cushare_reader_options options{};
    options.serves_requests = 1;
    cushare::Reader server = cushare::Reader::create(context, name, options);
    cushare::Client client(context, name);
    int number = 7;
    uint64_t first = client.send(&number, sizeof number);
    client.acquire(1).publish();
    REQUIRE(!client.cancel(client.send(nullptr, 0)));
    std::vector<cushare::Frame> batch = server.receive_batch(8);
    REQUIRE(batch.size() == 2);
    batch[1].reject("too short");
    uint64_t ended = 0;
    REQUIRE(thrown_by([&] { client.receive_any(ended); }) == CUSHARE_REJECTED && ended == 2);
    batch[0].reply(batch[0].data(), sizeof number);
    REQUIRE(*client.receive(first).data<int>() == number);

    cushare_client_options streaming{};
    streaming.takes_parts = 1;
    cushare::Client listener(context, name, streaming);
    uint64_t streamed = listener.send(nullptr, 0);
    cushare::Frame request = *server.receive();
    REQUIRE(request.send_part(&number, sizeof number));
    REQUIRE(listener.next_ready() == streamed && !listener.next_ready());
    REQUIRE(listener.receive(streamed).info().is_part);
    listener.cancel(streamed);
    REQUIRE(!request.acquire_part(1));
}

void a_queue_is_relayed_to_an_inbox(const cushare::Context &context, const std::string &name) {
    cushare_writer_options options{};
    options.queue = 1;
    cushare::Writer queue(context, name + "-jobs", options);
    cushare::Reader worker(context, name + "-jobs");
    cushare::Reader inbox = cushare::Reader::create(context, name);
    cushare::Writer results = cushare::Writer::open(context, name);
    queue.send("job", 4);
    results.relay(worker.receive().value());
    REQUIRE(std::strcmp(inbox.receive().value().data<char>(), "job") == 0 && !queue.take_lost());
}

void an_access_keeps_its_buffer(const cushare::Context &context, const std::string &name) {
    cushare::Buffer made(context, sizeof(int));
    made.share(name);
    *made.acquire(CUSHARE_ACCESS_WRITE).data<int>() = 7;
    cushare::Access reading = cushare::Buffer::open(context, name).acquire(CUSHARE_ACCESS_READ);
    REQUIRE(*reading.data<int>() == 7 && !made.try_wait_unshared());
    reading = cushare::Buffer::open(context, name)
                  .try_acquire(CUSHARE_ACCESS_READ, 1, nullptr, 60s)
                  .value();
    REQUIRE(*reading.data<int>() == 7);
    reading.release();
    made.wait_unshared(60s);

    cushare::Buffer opened = cushare::Buffer::open(context, name);
    {
        cushare::Access writing = made.acquire(CUSHARE_ACCESS_WRITE);
        made = cushare::Buffer(context, 1);
        *writing.data<int>() = 8;
    }
    reading = opened.acquire(CUSHARE_ACCESS_READ, 2);
    opened.close_after(nullptr);
    REQUIRE(!opened && *reading.data<int>() == 8);
    made.share(name); // the name is free, so the write's end closed the first buffer
}

template <class Loan> void drop_by_exception(Loan loan) {
    REQUIRE(thrown_by([&] {
                Loan held = std::move(loan);
                cushare::check(cushare_frame_truncate(nullptr, 0));
            }) == CUSHARE_INVALID_ARGUMENT);
}

void an_exception_fails_a_job(const cushare::Context &context, const std::string &name) {
    cushare_writer_options options{};
    options.queue = 1;
    options.redeliveries = 3;
    cushare::Writer queue(context, name, options);
    {
        cushare::Reader worker(context, name);
        queue.send("a", 1);
        drop_by_exception(worker.receive(nullptr, 60s).value());
        drop_by_exception(worker.try_receive(nullptr, 60s).value());
        drop_by_exception(worker.receive_batch(2, nullptr, 60s));
        REQUIRE(worker.receive(nullptr, 60s).value().info().redeliveries == 3);
        queue.send("b", 1);
        worker.receive(nullptr, 60s).value().release();
        queue.drain(60s);
        REQUIRE(!queue.take_lost());
    }
    cushare_reader_options own_rules{};
    own_rules.acknowledges = 1;
    cushare::Reader worker(context, name, own_rules);
    queue.send("c", 1);
    worker.receive(nullptr, 60s).value().release();
    REQUIRE(worker.receive(nullptr, 60s).value().info().redeliveries == 1);
    cushare::Frame job = worker.receive(nullptr, 60s).value();
    job.acknowledge();
    drop_by_exception(std::move(job));
    queue.drain(60s);
    REQUIRE(!queue.take_lost());
}

void an_exception_rejects_a_request(const cushare::Context &context, const std::string &name) {
    cushare_reader_options options{};
    options.serves_requests = 1;
    cushare::Reader server = cushare::Reader::create(context, name, options);
    cushare::Client client(context, name);
    uint64_t request = client.send("a", 1);
    drop_by_exception(server.receive().value());
    REQUIRE(thrown_by([&] { client.receive(request, nullptr, 60s); }) == CUSHARE_REJECTED);
}

void timeouts_saturate(const cushare::Context &context, const std::string &name) {
    using namespace std::chrono;
    using cushare::detail::Limit;
    for (Limit endless : {Limit(cushare::forever), Limit(seconds::max()), Limit(hours::max()),
                          Limit(nanoseconds::max()), Limit(duration<double>::max())}) {
        REQUIRE(endless.ms() == CUSHARE_FOREVER);
    }
    for (Limit over : {Limit(), Limit(-1ms), Limit(-1ns), Limit(hours::min())}) {
        REQUIRE(over.ms() == 0);
    }
    REQUIRE(Limit(1ns).ms() == 1 && Limit(2000us).ms() == 2 && Limit(1.5s).ms() == 1500);
    std::atomic<cushare::Timeout> shared{5ms};
    REQUIRE(Limit(shared).ms() == 5 && !TAKES(Writer, drain, CUSHARE_FOREVER));

    cushare::Writer writer(context, name);
    context.interrupt();
    REQUIRE(thrown_by([&] { writer.wait_readers(1, seconds::max()); }) == CUSHARE_INTERRUPTED);
    context.resume();
}

void images_are_packed() {
    cushare_image image{};
    image.format = cushare::parse_pixel_format("yuv420p");
    image.width = image.height = 4;
    REQUIRE(cushare::image_layout(image) == 24);
    cushare_description description{};
    description.image = &image;
    cushare::Unpacked unpacked(cushare::pack(description), 24);
    REQUIRE(std::string(cushare::name_of(unpacked.description().image->format)) == "i420");
}

} // namespace

int main() try {
    cushare_context_options options{};
    options.location = CUSHARE_LOCATION_HOST;
    cushare::Context context(options);
    REQUIRE(context.info().device == -1);
    std::string name = "wrapper-" + std::to_string(cushare_now_ns());
    frames_flow(context, name + "-numbers");
    frames_carry_descriptions(context, name + "-described");
    a_stream_cut_short_has_no_end(context, name + "-cut");
    a_write_cut_short_makes_no_version(context, name + "-buffer");
    several_copies_never_block(context, name + "-copies");
    tickets_open_exports(context);
    a_failed_release_throws(context, name + "-evicted");
    pools_give_ranges(context);
    requests_are_answered(context, name + "-server");
    a_queue_is_relayed_to_an_inbox(context, name + "-results");
    images_are_packed();
    zero_is_no_timeout();
    only_a_stream_is_a_stream(context);
    channels_are_polled(context, name + "-polled");
    requests_are_polled(context, name + "-polled-server");
    buffers_are_polled(context, name + "-polled-buffer");
    an_access_keeps_its_buffer(context, name + "-kept");
    an_exception_fails_a_job(context, name + "-failed");
    an_exception_rejects_a_request(context, name + "-rejected");
    timeouts_saturate(context, name + "-timeouts");
    the_probe_is_wrapped();
} catch (const std::exception &error) {
    fprintf(stderr, "%s\n", error.what());
    return 1;
}
