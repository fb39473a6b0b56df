/* C++17 handles over cushare.h, whose comments give the rules. A handle closes itself, a frame
 * releases itself, and a failed call throws cushare::Error. Options are the C structs, with
 * struct_size filled in for you. get() gives the C handle.
 *
 * A call named try_ polls unless it is given a timeout, and gives false or nothing where its plain
 * form throws CUSHARE_TIMEOUT. The timeout follows the stream, so a last argument of 0 would be the
 * default stream and no limit. Such calls are deleted: pass nullptr, or use the try_ form. */
#ifndef CUSHARE_CUSHARE_HPP
#define CUSHARE_CUSHARE_HPP

#if !(__cplusplus >= 201703L || (defined(_MSVC_LANG) && _MSVC_LANG >= 201703L))
#error "cushare.hpp needs C++17; compile with -std=c++17 or /std:c++17, or use cushare.h"
#else

#include <cushare/cushare.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define CUSHARE_JOIN_(major, minor, patch) v##major##_##minor##_##patch
#define CUSHARE_EXPAND_(major, minor, patch) CUSHARE_JOIN_(major, minor, patch)
#define CUSHARE_NAMESPACE_                                                                         \
    CUSHARE_EXPAND_(CUSHARE_VERSION_MAJOR, CUSHARE_VERSION_MINOR, CUSHARE_VERSION_PATCH)
#ifdef __ELF__
#define CUSHARE_HIDDEN_ __attribute__((visibility("hidden")))
#else
#define CUSHARE_HIDDEN_
#endif
#ifdef __clang__
#define CUSHARE_BORROWS_ [[clang::lifetimebound]]
#else
#define CUSHARE_BORROWS_
#endif

struct CUstream_st;

namespace cushare {

/** what() is the text of cushare_last_error(). It is one type in every version, so that a host
 * catches what its plug-ins throw. Its layout must therefore never change. */
class Error : public std::runtime_error {
  public:
    /* The constructor is hidden, since it must ask its own module's copy of the library. */
    CUSHARE_HIDDEN_ explicit Error(cushare_status status)
        : runtime_error(cushare_last_error()), status_(status) {}
    Error(cushare_status status, const char *text) : runtime_error(text), status_(status) {}
    cushare_status status() const noexcept {
        return status_;
    }

  private:
    cushare_status status_;
};

/* The loader merges inline functions of one name across modules, so each version has its own. */
inline namespace CUSHARE_NAMESPACE_ {

/** A call takes any std::chrono duration. `forever` has no limit, nor has the max() of another
 * unit. A negative one polls, since it is the time left after a deadline. That includes -1 ms, and
 * so Timeout(CUSHARE_FOREVER): a deadline that has just passed must not become an endless wait. */
using Timeout = std::chrono::milliseconds;
/* No variable here is inline, or static in a function that is not hidden, since GCC makes those
 * unique symbols, which keep a plug-in loaded. */
constexpr Timeout forever = (Timeout::max)();

/* These C structs grow, so the code of their containers must not be merged across versions. */
struct Connection : cushare_connection {};
struct FrameInfo : cushare_frame_info {};

/** What a poll found. When that is nothing, ended() says whether nothing more will come. */
template <class Value> class Polled : public std::optional<Value> {
  public:
    Polled(std::optional<Value> found = {}, bool has_ended = false)
        : std::optional<Value>(std::move(found)), ended_(has_ended) {}
    bool ended() const noexcept {
        return ended_;
    }
    /* A temporary gives up its value, since a range-for over a reference into it would dangle. */
    Value value() && {
        return std::move(std::optional<Value>::value());
    }
    Value &value() & {
        return std::optional<Value>::value();
    }
    const Value &value() const & {
        return std::optional<Value>::value();
    }
    Value operator*() && {
        return std::move(**this);
    }
    Value &operator*() &noexcept {
        return *this->operator->();
    }
    const Value &operator*() const &noexcept {
        return *this->operator->();
    }

  private:
    bool ended_;
};

/** Throws unless a C call succeeded. */
CUSHARE_HIDDEN_ inline void check(cushare_status status) {
    if (status != CUSHARE_OK) {
        throw Error(status);
    }
}

namespace detail {

/* A timeout as an argument. Converting to Timeout would overflow for seconds::max(). */
class Limit {
  public:
    Limit() = default;
    template <class Count, class Period> Limit(std::chrono::duration<Count, Period> time) noexcept {
        constexpr double endless_ms = 1e12; /* 31 years, which is less than nanoseconds::max() */
        double exact = static_cast<double>(time.count()) * 1000 * Period::num / Period::den;
        if (exact >= endless_ms) {
            ms_ = CUSHARE_FOREVER;
        } else if (exact > 0) {
            ms_ = static_cast<int64_t>(exact);
            ms_ += static_cast<double>(ms_) < exact ? 1 : 0;
        }
    }
    template <class Other, std::enable_if_t<std::is_convertible_v<const Other &, Timeout>, int> = 0>
    Limit(const Other &time) : Limit(static_cast<Timeout>(time)) {}
    int64_t ms() const noexcept {
        return ms_;
    }

  private:
    int64_t ms_ = 0;
};

/* A stream as an argument. Any pointer would convert to a cushare_stream, even a description's. */
class Stream {
  public:
    Stream(cushare_stream stream = nullptr) noexcept : stream_(stream) {}
    template <class Other, std::enable_if_t<!std::is_same_v<Other, CUstream_st>, int> = 0>
    Stream(Other *) = delete;
    /* Other libraries wrap their streams in classes that convert. */
    template <class Wrapper, std::enable_if_t<std::is_class_v<std::remove_reference_t<Wrapper>> &&
                                                  !std::is_same_v<std::decay_t<Wrapper>, Stream> &&
                                                  std::is_convertible_v<Wrapper, cushare_stream>,
                                              int> = 0>
    Stream(Wrapper &&wrapper) : stream_(std::forward<Wrapper>(wrapper)) {}
    operator cushare_stream() const noexcept {
        return stream_;
    }

  private:
    cushare_stream stream_;
};

/* Gives `data`. GCC must assume that it may give the temporary's own address, and so warns of a
 * pointer that is used after the temporary has gone. */
template <class Element> Element *borrowed(const void *temporary, Element *data) noexcept {
    volatile bool never = false;
    return never ? static_cast<Element *>(const_cast<void *>(temporary)) : data;
}

template <class Struct> Struct *sized(Struct &value) noexcept {
    value.struct_size = sizeof value;
    return &value;
}

using Text = std::unique_ptr<char, decltype(&cushare_free)>;

// clang-format off
#define CUSHARE_CALLS_(X) \
    X(last_error) X(context_create) X(context_close) X(context_get_info) X(interrupt) \
    X(resume) X(copy) X(copy_pieces) X(stream_synchronize) X(stream_order) X(list) X(evict) \
    X(writer_create) X(writer_open) X(writer_close) X(writer_abort) X(writer_wait_readers) \
    X(writer_acquire) X(writer_send) X(writer_relay) X(writer_flush) X(writer_drain) \
    X(writer_evict) X(writer_trim) X(writer_get_info) X(writer_get_connection) X(reader_open) \
    X(reader_create) X(reader_close) X(reader_receive) X(reader_receive_batch) \
    X(reader_get_connection) X(writer_take_lost) X(frame_data) X(frame_get_import) X(frame_bytes) \
    X(frame_get_info) X(frame_get_description) X(frame_describe) X(frame_set_origin) \
    X(frame_truncate) X(frame_publish) X(frame_release) X(frame_acknowledge) X(frame_requeue) \
    X(frame_acquire_reply) X(frame_reply) X(frame_reject) X(frame_acquire_part) \
    X(frame_send_part) X(client_open) X(client_close) X(client_acquire) X(client_send) \
    X(client_receive) X(client_next_ready) X(client_cancel) X(client_get_connection) \
    X(buffer_create) X(buffer_export) X(buffer_open) X(buffer_open_ticket) X(buffer_close) \
    X(buffer_close_after) X(buffer_data) X(buffer_bytes) X(buffer_acquire) X(buffer_release) \
    X(buffer_discard) X(buffer_wait_unshared) X(buffer_get_info) X(buffer_get_description) \
    X(buffer_get_connection) X(buffer_get_holder) X(buffer_evict) X(pool_create) X(pool_close) \
    X(pool_allocate) X(pool_get_info) X(buffer_export_range) X(buffer_share) X(buffer_remove) \
    X(buffer_share_ticket) X(ticket_revoke) X(keeper_start) X(keeper_revoke_group) \
    X(keeper_wait_idle) X(writer_waitable) X(writer_readers_waitable) X(writer_drain_waitable) \
    X(writer_demand_waitable) X(reader_open_waitable) X(reader_waitable) X(client_waitable) \
    X(buffer_waitable) X(exchange_capture_mode) X(frame_keep_mapped) X(buffer_keep_mapped) \
    X(mapping_close) X(probe_channel)
// clang-format on
#define CUSHARE_MEMBER_(name) decltype(&cushare_##name) name;
#define CUSHARE_ADDRESS_(name) &cushare_##name,

/* The functions of one copy of the library. Each module that links it statically has a copy, and
 * the loader may run one module's inline functions for another. So a handle calls only the copy
 * that made it, and whatever names a C function directly is hidden from the loader. */
struct Library {
    decltype(&cushare_free) free_text;
    CUSHARE_CALLS_(CUSHARE_MEMBER_)

    void check(cushare_status status) const {
        if (status != CUSHARE_OK) {
            throw Error(status, last_error());
        }
    }
    bool in_time(cushare_status status) const {
        check(status == CUSHARE_TIMEOUT ? CUSHARE_OK : status);
        return status == CUSHARE_OK;
    }
    /* `take` makes the value, and is called only if there is one. */
    template <class Take>
    auto polled(cushare_status status, Take take) const -> Polled<decltype(take())> {
        if (status != CUSHARE_END && in_time(status)) {
            return {take()};
        }
        return {{}, status == CUSHARE_END};
    }
    template <class Struct, class Source>
    Struct read(cushare_status (*call)(Source *, Struct *),
                std::remove_const_t<Source> *source) const {
        Struct value{};
        check(call(source, sized(value)));
        return value;
    }
    /* Calls with each index until there is no more. */
    template <class Owner>
    std::vector<Connection> connections(cushare_status (*call)(Owner *, uint32_t,
                                                               cushare_connection *),
                                        Owner *owner) const {
        std::vector<Connection> found;
        for (Connection next{};; found.push_back(next)) {
            cushare_status status = call(owner, static_cast<uint32_t>(found.size()), sized(next));
            if (status == CUSHARE_NOT_FOUND) {
                return found;
            }
            check(status);
        }
    }
    /* Takes the text that a C call leaves in its last argument. */
    template <class Call, class... Arguments>
    std::string text_from(Call call, Arguments... arguments) const {
        char *text = nullptr;
        check(call(arguments..., &text));
        return Text(text, free_text).get();
    }
};

CUSHARE_HIDDEN_ inline const Library &own_library() noexcept {
    static constexpr Library own = {&cushare_free, CUSHARE_CALLS_(CUSHARE_ADDRESS_)};
    return own;
}

/* A stream under capture refuses a release, and a destructor cannot try again later. */
template <class Loan>
void end_loan(cushare_status (*release)(Loan *, cushare_stream), Loan *loan,
              cushare_stream stream) noexcept {
    if (release(loan, stream) == CUSHARE_CAPTURING) {
        release(loan, CUSHARE_STREAM_UNKNOWN);
    }
}

struct Closer {
    const Library *library = nullptr;
    void operator()(cushare_context *context) const noexcept {
        library->context_close(context);
    }
    void operator()(cushare_reader *reader) const noexcept {
        library->reader_close(reader);
    }
    void operator()(cushare_client *client) const noexcept {
        library->client_close(client);
    }
    void operator()(cushare_pool *pool) const noexcept {
        library->pool_close(pool);
    }
    void operator()(cushare_mapping *mapping) const noexcept {
        library->mapping_close(mapping);
    }
};

struct WriterCloser {
    const Library *library = nullptr;
    int exceptions = std::uncaught_exceptions();
    void operator()(cushare_writer *writer) const noexcept {
        if (std::uncaught_exceptions() > exceptions) {
            library->writer_abort(writer);
        } else {
            library->writer_close(writer);
        }
    }
};

struct FrameReleaser {
    const Library *library;
    cushare_stream stream;
    int exceptions = std::uncaught_exceptions();
    void operator()(cushare_frame *frame) const noexcept {
        cushare_frame_info info{};
        if (std::uncaught_exceptions() > exceptions &&
            library->frame_get_info(frame, sized(info)) == CUSHARE_OK && info.is_queued) {
            library->frame_reject(frame, "an exception ended the job");
        }
        end_loan(library->frame_release, frame, stream);
    }
};

/* A Buffer and each Access to it own the handle together. A std::shared_ptr would add exports to a
 * plug-in, and a unique symbol that keeps it loaded. */
struct Owners {
    std::atomic<size_t> count{};
};

struct BufferCloser {
    const Library *library = nullptr;
    Owners *owners = nullptr;
    void operator()(cushare_buffer *buffer) const noexcept {
        if (!owners || owners->count.fetch_sub(1) == 1) {
            delete owners;
            library->buffer_close(buffer);
        }
    }
};

using BufferShare = std::unique_ptr<cushare_buffer, BufferCloser>;

struct AccessReleaser {
    const Library *library;
    cushare_stream stream;
    cushare_access access;
    BufferShare share{};
    int exceptions = std::uncaught_exceptions();
    void operator()(cushare_buffer *buffer) const noexcept {
        if (access == CUSHARE_ACCESS_READ) {
            end_loan(library->buffer_release, buffer, stream);
        } else if (std::uncaught_exceptions() > exceptions ||
                   library->buffer_release(buffer, stream) != CUSHARE_OK) {
            end_loan(library->buffer_discard, buffer, stream);
        }
    }
};

template <class Raw, class Deleter = Closer> class Handle {
  public:
    Raw *get() const noexcept {
        return raw_.get();
    }
    explicit operator bool() const noexcept {
        return raw_ != nullptr;
    }

  protected:
    Handle() = default;
    Handle(Raw *raw, Deleter deleter) : raw_(raw, std::move(deleter)) {}

    const Library &library() const noexcept {
        return *raw_.get_deleter().library;
    }
    void check(cushare_status status) const {
        library().check(status);
    }
    /* Takes what a C call leaves in its last argument. */
    template <class Call, class... Arguments>
    void adopt_from(const Library &from, Call Library::*call, Arguments... arguments) {
        Raw *raw = nullptr;
        from.check((from.*call)(arguments..., &raw));
        raw_.get_deleter().library = &from;
        raw_.reset(raw);
    }
    /* The parent is the call's first argument. */
    template <class Parent, class Call, class... Arguments>
    void adopt(const Handle<Parent> &parent, Call call, Arguments... arguments) {
        adopt_from(parent.library(), call, parent.get(), arguments...);
    }

    std::unique_ptr<Raw, Deleter> raw_{};

  private:
    template <class, class> friend class Handle;
};

} // namespace detail

CUSHARE_HIDDEN_ inline const char *version() noexcept {
    return cushare_version();
}
CUSHARE_HIDDEN_ inline uint64_t now_ns() noexcept {
    return cushare_now_ns();
}
CUSHARE_HIDDEN_ inline const char *name_of(cushare_status status) noexcept {
    return cushare_status_name(status);
}
CUSHARE_HIDDEN_ inline const char *name_of(cushare_transport transport) noexcept {
    return cushare_transport_name(transport);
}
CUSHARE_HIDDEN_ inline const char *name_of(cushare_pixel_format format) noexcept {
    return cushare_pixel_format_name(format);
}
CUSHARE_HIDDEN_ inline void set_last_error(const std::string &text) noexcept {
    cushare_set_last_error(text.c_str());
}
CUSHARE_HIDDEN_ inline void set_interrupt_check(cushare_interrupt_check interrupts,
                                                void *user) noexcept {
    cushare_set_interrupt_check(interrupts, user);
}
CUSHARE_HIDDEN_ inline uint32_t parse_transports(const std::string &list) {
    uint32_t transports = 0;
    check(cushare_transports_parse(list.c_str(), &transports));
    return transports;
}
CUSHARE_HIDDEN_ inline cushare_pixel_format parse_pixel_format(const std::string &name) {
    cushare_pixel_format format{};
    check(cushare_pixel_format_parse(name.c_str(), &format));
    return format;
}
/** Lays out the image's planes, and gives the bytes that they take. */
CUSHARE_HIDDEN_ inline uint64_t image_layout(cushare_image &image, uint32_t alignment = 0) {
    uint64_t bytes = 0;
    check(cushare_image_layout(&image, alignment, &bytes));
    return bytes;
}
CUSHARE_HIDDEN_ inline cushare_ticket_details ticket_info(const std::string &ticket) {
    cushare_ticket_details details{};
    check(cushare_ticket_info(ticket.c_str(), detail::sized(details)));
    return details;
}
/** The probe's report, as JSON. */
CUSHARE_HIDDEN_ inline std::string probe(cushare_probe_options options = {}) {
    return detail::own_library().text_from(cushare_probe, detail::sized(options));
}
CUSHARE_HIDDEN_ inline cushare_verdict probe_verdict(cushare_probe_options options = {},
                                                     detail::Limit timeout = forever) {
    cushare_verdict verdict{};
    check(cushare_probe_verdict(detail::sized(options), timeout.ms(), detail::sized(verdict)));
    return verdict;
}

/** The first tensor of this name, or nullptr. It lasts as long as the description's tensors. */
inline const cushare_tensor *find_tensor(const cushare_description &description,
                                         const std::string &name) noexcept {
    for (size_t i = 0; description.names && i < description.tensor_count; i++) {
        if (name == description.names[i]) {
            return &description.tensors[i];
        }
    }
    return nullptr;
}

CUSHARE_HIDDEN_ inline std::string pack(cushare_description description) {
    char *packed = nullptr;
    size_t bytes = 0;
    check(cushare_description_pack(detail::sized(description), &packed, &bytes));
    detail::Text owner(packed, cushare_free);
    return packed ? std::string(packed, bytes) : std::string();
}

/** A description that was read from what pack() gave, with the storage that it points into. */
class Unpacked {
  public:
    CUSHARE_HIDDEN_ Unpacked(const std::string &packed, uint64_t data_bytes) {
        char *storage = nullptr;
        check(cushare_description_unpack(packed.data(), packed.size(), data_bytes,
                                         detail::sized(description_), &storage));
        storage_.reset(storage);
    }
    const cushare_description &description() const noexcept {
        return description_;
    }

  private:
    cushare_description description_{};
    detail::Text storage_{nullptr, cushare_free};
};

/** Gives the index of one that is ready, or nothing if the time runs out. */
CUSHARE_HIDDEN_ inline std::optional<size_t>
wait_any(const std::vector<cushare_waitable *> &waitables, detail::Limit timeout = forever) {
    size_t index = 0;
    cushare_status status =
        cushare_wait_any(waitables.data(), waitables.size(), timeout.ms(), &index);
    if (status == CUSHARE_TIMEOUT) {
        return std::nullopt;
    }
    check(status);
    return index;
}
CUSHARE_HIDDEN_ inline intptr_t pollable(cushare_waitable *waitable) {
    intptr_t found = -1;
    check(cushare_waitable_get_pollable(waitable, &found));
    return found;
}

/** Keeps a frame's or a buffer's memory mapped. */
class Mapping : public detail::Handle<cushare_mapping> {
  public:
    CUSHARE_HIDDEN_ explicit Mapping(cushare_frame *frame) {
        adopt_from(detail::own_library(), &detail::Library::frame_keep_mapped, frame);
    }
    CUSHARE_HIDDEN_ explicit Mapping(cushare_buffer *buffer) {
        adopt_from(detail::own_library(), &detail::Library::buffer_keep_mapped, buffer);
    }
};

class Context : public detail::Handle<cushare_context> {
  public:
    CUSHARE_HIDDEN_ explicit Context(cushare_context_options options = {}) {
        adopt_from(detail::own_library(), &detail::Library::context_create, detail::sized(options));
    }

    cushare_context_info info() const {
        return library().read(library().context_get_info, get());
    }
    void interrupt() const noexcept {
        library().interrupt(get());
    }
    void resume() const noexcept {
        library().resume(get());
    }
    void copy(void *destination, const void *source, uint64_t bytes,
              detail::Stream stream = nullptr) const {
        check(library().copy(get(), destination, source, bytes, stream));
    }
    void copy(const std::vector<cushare_piece> &pieces, detail::Stream stream = nullptr) const {
        check(library().copy_pieces(get(), pieces.data(), pieces.size(), stream));
    }
    void synchronize(detail::Stream stream = nullptr, detail::Limit timeout = forever) const {
        check(library().stream_synchronize(get(), stream, timeout.ms()));
    }
    void synchronize(int) const = delete;
    [[nodiscard]] bool try_synchronize(detail::Stream stream = nullptr,
                                       detail::Limit timeout = {}) const {
        return library().in_time(library().stream_synchronize(get(), stream, timeout.ms()));
    }
    void order(detail::Stream stream, detail::Stream earlier) const {
        check(library().stream_order(get(), stream, earlier));
    }
    int exchange_capture_mode(int mode) const noexcept {
        return library().exchange_capture_mode(get(), mode);
    }
    /** The live names and keepers, as JSON. */
    std::string list(detail::Limit timeout = std::chrono::seconds(1)) const {
        return library().text_from(library().list, get(), timeout.ms());
    }
    void evict(const std::string &name, int64_t pid, uint64_t id = 0,
               detail::Limit timeout = forever) const {
        check(library().evict(get(), name.c_str(), pid, id, timeout.ms()));
    }
    cushare_connection probe_channel(const std::string &name,
                                     detail::Limit timeout = forever) const {
        cushare_connection connection{};
        check(
            library().probe_channel(get(), name.c_str(), timeout.ms(), detail::sized(connection)));
        return connection;
    }
    void revoke_ticket(const std::string &ticket, detail::Limit timeout = forever) const {
        check(library().ticket_revoke(get(), ticket.c_str(), timeout.ms()));
    }
    void remove_buffer(const std::string &name, detail::Limit timeout = forever) const {
        check(library().buffer_remove(get(), name.c_str(), timeout.ms()));
    }
    /** For a keeper's name, nullptr is the one that is started on demand. */
    void start_keeper(const char *name) const {
        check(library().keeper_start(get(), name));
    }
    void revoke_group(const char *keeper, uint64_t group, detail::Limit timeout = forever) const {
        check(library().keeper_revoke_group(get(), keeper, group, timeout.ms()));
    }
    void wait_keeper_idle(detail::Limit idle, detail::Limit timeout = forever) const {
        check(library().keeper_wait_idle(get(), static_cast<uint64_t>(idle.ms()), timeout.ms()));
    }
};

/** A frame on loan. Unless it is published, it is released on the stream that it was lent for.
 * That finishes a queue's job, but one that an exception destroys has failed, and is sent again. */
class Frame : public detail::Handle<cushare_frame, detail::FrameReleaser> {
  public:
    CUSHARE_HIDDEN_ Frame(cushare_frame *frame, detail::Stream stream) noexcept
        : Frame(detail::own_library(), frame, stream) {}

    template <class Element = void> Element *data() const &noexcept {
        return static_cast<Element *>(library().frame_data(get()));
    }
    template <class Element = void> Element *data() const &&noexcept CUSHARE_BORROWS_ {
        return detail::borrowed(this, data<Element>());
    }
    uint64_t bytes() const noexcept {
        return library().frame_bytes(get());
    }
    cushare_frame_info info() const {
        return library().read(library().frame_get_info, get());
    }
    cushare_description description() const {
        return library().read(library().frame_get_description, get());
    }
    void describe(cushare_description description) {
        check(library().frame_describe(get(), detail::sized(description)));
    }
    /** The importer's object for its segment, and where it starts there. */
    std::pair<void *, uint64_t> imported() {
        std::pair<void *, uint64_t> place{};
        check(library().frame_get_import(get(), &place.first, &place.second));
        return place;
    }
    void requeue() {
        check(library().frame_requeue(get()));
    }
    void set_origin(const cushare_frame_info &origin) {
        check(library().frame_set_origin(get(), &origin));
    }
    void truncate(uint64_t bytes) {
        check(library().frame_truncate(get(), bytes));
    }
    void publish() {
        check(library().frame_publish(get(), raw_.get_deleter().stream));
        (void)raw_.release();
    }
    void acknowledge() {
        check(library().frame_acknowledge(get()));
    }
    /** These three answer a request, once. */
    [[nodiscard]] Frame acquire_reply(uint64_t bytes, cushare_description description = {}) {
        cushare_stream stream = raw_.get_deleter().stream;
        cushare_frame *reply = nullptr;
        check(library().frame_acquire_reply(get(), bytes, detail::sized(description), stream,
                                            &reply));
        return {library(), reply, stream};
    }
    void reply(const void *data, uint64_t bytes, cushare_description description = {}) {
        check(library().frame_reply(get(), data, bytes, detail::sized(description),
                                    raw_.get_deleter().stream));
    }
    void reject(const std::string &text) {
        check(library().frame_reject(get(), text.c_str()));
    }
    /** These two come before a request's answer. They give nothing, or false, once the client
     * wants no more or has been cut off. */
    [[nodiscard]] std::optional<Frame> acquire_part(uint64_t bytes,
                                                    cushare_description description = {},
                                                    detail::Limit timeout = forever) {
        cushare_stream stream = raw_.get_deleter().stream;
        cushare_frame *part = nullptr;
        if (!is_wanted(library().frame_acquire_part(get(), bytes, detail::sized(description),
                                                    stream, timeout.ms(), &part))) {
            return std::nullopt;
        }
        return Frame(library(), part, stream);
    }
    bool send_part(const void *data, uint64_t bytes, cushare_description description = {},
                   detail::Limit timeout = forever) {
        return is_wanted(library().frame_send_part(get(), data, bytes, detail::sized(description),
                                                   raw_.get_deleter().stream, timeout.ms()));
    }
    /** Unlike the destructor, reports a failure: what was read is then not to be trusted. */
    void release() {
        cushare_stream stream = raw_.get_deleter().stream;
        cushare_frame *frame = raw_.release();
        cushare_status status = library().frame_release(frame, stream);
        check(status == CUSHARE_CAPTURING ? library().frame_release(frame, CUSHARE_STREAM_UNKNOWN)
                                          : status);
    }

  private:
    friend class Writer;
    friend class Reader;
    friend class Client;

    Frame(const detail::Library &from, cushare_frame *frame, cushare_stream stream) noexcept
        : Handle(frame, {&from, stream}) {}

    /* A timeout gives no frame, and no exception. */
    static std::optional<Frame> lent(const detail::Library &from, cushare_status status,
                                     cushare_frame *frame, cushare_stream stream) {
        if (!from.in_time(status)) {
            return std::nullopt;
        }
        return Frame(from, frame, stream);
    }
    bool is_wanted(cushare_status status) const {
        check(status == CUSHARE_PEER_LOST || status == CUSHARE_EVICTED ? CUSHARE_OK : status);
        return status == CUSHARE_OK;
    }
};

/** One that an exception destroys aborts, so that no reader takes a part for the whole. */
class Writer : public detail::Handle<cushare_writer, detail::WriterCloser> {
  public:
    Writer(const Context &context, const std::string &name, cushare_writer_options options = {}) {
        adopt(context, &detail::Library::writer_create, name.c_str(), detail::sized(options));
    }

    /** One of the writers of a reader that Reader::create() made. */
    static Writer open(const Context &context, const std::string &name,
                       cushare_writer_options options = {}, detail::Limit timeout = forever) {
        Writer writer;
        writer.adopt(context, &detail::Library::writer_open, name.c_str(), detail::sized(options),
                     timeout.ms());
        return writer;
    }

    void wait_readers(uint32_t count, detail::Limit timeout = forever) {
        check(library().writer_wait_readers(get(), count, timeout.ms()));
    }
    [[nodiscard]] bool try_wait_readers(uint32_t count, detail::Limit timeout = {}) {
        return library().in_time(library().writer_wait_readers(get(), count, timeout.ms()));
    }
    [[nodiscard]] Frame acquire(uint64_t bytes, detail::Stream stream = nullptr,
                                detail::Limit timeout = forever) {
        cushare_frame *frame = nullptr;
        check(library().writer_acquire(get(), bytes, stream, timeout.ms(), &frame));
        return {library(), frame, stream};
    }
    Frame acquire(uint64_t, int) = delete;
    [[nodiscard]] std::optional<Frame> try_acquire(uint64_t bytes, detail::Stream stream = nullptr,
                                                   detail::Limit timeout = {}) {
        cushare_frame *frame = nullptr;
        cushare_status status =
            library().writer_acquire(get(), bytes, stream, timeout.ms(), &frame);
        return Frame::lent(library(), status, frame, stream);
    }
    void send(const void *data, uint64_t bytes, detail::Stream stream = nullptr,
              detail::Limit timeout = forever) {
        check(library().writer_send(get(), data, bytes, nullptr, stream, timeout.ms()));
    }
    void send(const void *data, uint64_t bytes, cushare_description description,
              detail::Stream stream = nullptr, detail::Limit timeout = forever) {
        check(library().writer_send(get(), data, bytes, detail::sized(description), stream,
                                    timeout.ms()));
    }
    void send(const void *, uint64_t, int) = delete;
    void send(const void *, uint64_t, cushare_description, int) = delete;
    [[nodiscard]] bool try_send(const void *data, uint64_t bytes, detail::Stream stream = nullptr,
                                detail::Limit timeout = {}) {
        return library().in_time(
            library().writer_send(get(), data, bytes, nullptr, stream, timeout.ms()));
    }
    [[nodiscard]] bool try_send(const void *data, uint64_t bytes, cushare_description description,
                                detail::Stream stream = nullptr, detail::Limit timeout = {}) {
        return library().in_time(library().writer_send(
            get(), data, bytes, detail::sized(description), stream, timeout.ms()));
    }
    void relay(const Frame &frame, detail::Stream stream = nullptr,
               detail::Limit timeout = forever) {
        check(library().writer_relay(get(), frame.get(), stream, timeout.ms()));
    }
    void relay(const Frame &, int) = delete;
    [[nodiscard]] bool try_relay(const Frame &frame, detail::Stream stream = nullptr,
                                 detail::Limit timeout = {}) {
        return library().in_time(library().writer_relay(get(), frame.get(), stream, timeout.ms()));
    }
    std::optional<FrameInfo> take_lost() {
        FrameInfo lost{};
        cushare_status status = library().writer_take_lost(get(), detail::sized(lost));
        if (status == CUSHARE_NOT_FOUND) {
            return std::nullopt;
        }
        check(status);
        return lost;
    }
    void trim() {
        check(library().writer_trim(get()));
    }
    std::vector<Connection> connections() const {
        return library().connections(library().writer_get_connection, get());
    }
    void evict(uint64_t reader_id) {
        check(library().writer_evict(get(), reader_id));
    }
    cushare_waitable *waitable() const noexcept {
        return library().writer_waitable(get());
    }
    cushare_waitable *readers_waitable() const noexcept {
        return library().writer_readers_waitable(get());
    }
    cushare_waitable *drain_waitable() const noexcept {
        return library().writer_drain_waitable(get());
    }
    cushare_waitable *demand_waitable() const noexcept {
        return library().writer_demand_waitable(get());
    }
    void flush(detail::Limit timeout = forever) {
        check(library().writer_flush(get(), timeout.ms()));
    }
    [[nodiscard]] bool try_flush(detail::Limit timeout = {}) {
        return library().in_time(library().writer_flush(get(), timeout.ms()));
    }
    void drain(detail::Limit timeout = forever) {
        check(library().writer_drain(get(), timeout.ms()));
    }
    [[nodiscard]] bool try_drain(detail::Limit timeout = {}) {
        return library().in_time(library().writer_drain(get(), timeout.ms()));
    }
    cushare_writer_info info() const {
        return library().read(library().writer_get_info, get());
    }
    /** Unlike the destructor, reports a flush that failed. */
    void close() {
        check(library().writer_close(raw_.release()));
    }
    void abort() {
        check(library().writer_abort(raw_.release()));
    }

  private:
    Writer() = default;
};

class Reader : public detail::Handle<cushare_reader> {
  public:
    Reader(const Context &context, const std::string &name, cushare_reader_options options = {},
           detail::Limit timeout = forever) {
        adopt(context, &detail::Library::reader_open, name.c_str(), detail::sized(options),
              timeout.ms());
    }

    /** Owns the name, for many writers, or with `serves_requests` for clients. */
    static Reader create(const Context &context, const std::string &name,
                         cushare_reader_options options = {}) {
        Reader reader;
        reader.adopt(context, &detail::Library::reader_create, name.c_str(),
                     detail::sized(options));
        return reader;
    }

    /** Gives nothing once the writer has closed. */
    std::optional<Frame> receive(detail::Stream stream = nullptr, detail::Limit timeout = forever) {
        cushare_frame *frame = nullptr;
        cushare_status status = library().reader_receive(get(), stream, timeout.ms(), &frame);
        if (status == CUSHARE_END) {
            return std::nullopt;
        }
        check(status);
        return received(frame, stream);
    }
    std::optional<Frame> receive(int) = delete;
    [[nodiscard]] Polled<Frame> try_receive(detail::Stream stream = nullptr,
                                            detail::Limit timeout = {}) {
        cushare_frame *frame = nullptr;
        cushare_status status = library().reader_receive(get(), stream, timeout.ms(), &frame);
        return library().polled(status, [&] { return received(frame, stream); });
    }
    /** Gives none once the writer has closed. */
    std::vector<Frame> receive_batch(size_t most, detail::Stream stream = nullptr,
                                     detail::Limit timeout = forever) {
        std::vector<Frame> frames;
        cushare_status status = receive_into(frames, most, stream, timeout);
        check(status == CUSHARE_END ? CUSHARE_OK : status);
        return frames;
    }
    std::vector<Frame> receive_batch(size_t, int) = delete;
    [[nodiscard]] Polled<std::vector<Frame>>
    try_receive_batch(size_t most, detail::Stream stream = nullptr, detail::Limit timeout = {}) {
        std::vector<Frame> frames;
        return library().polled(receive_into(frames, most, stream, timeout),
                                [&] { return std::move(frames); });
    }
    cushare_connection connection() const {
        return library().read(library().reader_get_connection, get());
    }
    cushare_waitable *waitable() const noexcept {
        return library().reader_waitable(get());
    }
    cushare_waitable *open_waitable() const noexcept {
        return library().reader_open_waitable(get());
    }

  private:
    Reader() = default;

    Frame received(cushare_frame *frame, cushare_stream stream) const noexcept {
        return {library(), frame, stream};
    }
    cushare_status receive_into(std::vector<Frame> &frames, size_t most, cushare_stream stream,
                                detail::Limit timeout) {
        std::vector<cushare_frame *> lent(most);
        frames.reserve(most);
        size_t count = 0;
        cushare_status status =
            library().reader_receive_batch(get(), stream, timeout.ms(), lent.data(), most, &count);
        for (size_t i = 0; i < count; i++) {
            frames.push_back(received(lent[i], stream));
        }
        return status;
    }
};

class Client : public detail::Handle<cushare_client> {
  public:
    Client(const Context &context, const std::string &name, cushare_client_options options = {},
           detail::Limit timeout = forever) {
        adopt(context, &detail::Library::client_open, name.c_str(), detail::sized(options),
              timeout.ms());
    }

    [[nodiscard]] Frame acquire(uint64_t bytes, cushare_description description = {},
                                detail::Stream stream = nullptr, detail::Limit timeout = forever) {
        cushare_frame *frame = nullptr;
        check(library().client_acquire(get(), bytes, detail::sized(description), stream,
                                       timeout.ms(), &frame));
        return {library(), frame, stream};
    }
    Frame acquire(uint64_t, cushare_description, int) = delete;
    /** Like try_send(), it still throws CUSHARE_LIMIT when `max_held` requests are out. */
    [[nodiscard]] std::optional<Frame> try_acquire(uint64_t bytes,
                                                   cushare_description description = {},
                                                   detail::Stream stream = nullptr,
                                                   detail::Limit timeout = {}) {
        cushare_frame *frame = nullptr;
        cushare_status status = library().client_acquire(get(), bytes, detail::sized(description),
                                                         stream, timeout.ms(), &frame);
        return Frame::lent(library(), status, frame, stream);
    }
    /** Gives the request's number. */
    uint64_t send(const void *data, uint64_t bytes, cushare_description description = {},
                  detail::Stream stream = nullptr, detail::Limit timeout = forever) {
        uint64_t request = 0;
        check(library().client_send(get(), data, bytes, detail::sized(description), stream,
                                    timeout.ms(), &request));
        return request;
    }
    uint64_t send(const void *, uint64_t, cushare_description, int) = delete;
    [[nodiscard]] std::optional<uint64_t> try_send(const void *data, uint64_t bytes,
                                                   cushare_description description = {},
                                                   detail::Stream stream = nullptr,
                                                   detail::Limit timeout = {}) {
        uint64_t request = 0;
        if (!library().in_time(library().client_send(get(), data, bytes, detail::sized(description),
                                                     stream, timeout.ms(), &request))) {
            return std::nullopt;
        }
        return request;
    }
    Frame receive(uint64_t request, detail::Stream stream = nullptr,
                  detail::Limit timeout = forever) {
        cushare_frame *reply = nullptr;
        check(library().client_receive(get(), &request, stream, timeout.ms(), &reply));
        return {library(), reply, stream};
    }
    Frame receive(uint64_t, int) = delete;
    [[nodiscard]] std::optional<Frame>
    try_receive(uint64_t request, detail::Stream stream = nullptr, detail::Limit timeout = {}) {
        return poll(request, stream, timeout);
    }
    /** Stores the number of whichever request has ended, also if this throws. */
    Frame receive_any(uint64_t &request, detail::Stream stream = nullptr,
                      detail::Limit timeout = forever) {
        cushare_frame *reply = nullptr;
        request = 0;
        check(library().client_receive(get(), &request, stream, timeout.ms(), &reply));
        return {library(), reply, stream};
    }
    Frame receive_any(uint64_t &, int) = delete;
    [[nodiscard]] std::optional<Frame> try_receive_any(uint64_t &request,
                                                       detail::Stream stream = nullptr,
                                                       detail::Limit timeout = {}) {
        request = 0;
        return poll(request, stream, timeout);
    }
    std::optional<uint64_t> next_ready() {
        uint64_t request = 0;
        cushare_status status = library().client_next_ready(get(), &request);
        if (status == CUSHARE_NOT_FOUND) {
            return std::nullopt;
        }
        check(status);
        return request;
    }
    /** Says whether the server may have taken it. */
    bool cancel(uint64_t request) {
        int may_be_taken = 1;
        check(library().client_cancel(get(), request, &may_be_taken));
        return may_be_taken != 0;
    }
    cushare_connection connection() const {
        return library().read(library().client_get_connection, get());
    }
    cushare_waitable *waitable() const noexcept {
        return library().client_waitable(get());
    }

  private:
    std::optional<Frame> poll(uint64_t &request, cushare_stream stream, detail::Limit timeout) {
        cushare_frame *reply = nullptr;
        cushare_status status =
            library().client_receive(get(), &request, stream, timeout.ms(), &reply);
        return Frame::lent(library(), status, reply, stream);
    }
};

/** An acquire of a Buffer, which it keeps open until it ends. A write that an exception cuts short
 * is discarded, so no reader sees half of it, and the buffer can be written again. */
class Access : public detail::Handle<cushare_buffer, detail::AccessReleaser> {
  public:
    /** The caller keeps this C handle open. */
    CUSHARE_HIDDEN_ Access(cushare_buffer *buffer, cushare_access access,
                           detail::Stream stream) noexcept
        : Handle(buffer, {&detail::own_library(), stream, access}) {}

    template <class Element = void> Element *data() const &noexcept {
        return static_cast<Element *>(library().buffer_data(get()));
    }
    template <class Element = void> Element *data() const &&noexcept CUSHARE_BORROWS_ {
        return detail::borrowed(this, data<Element>());
    }
    /** Unlike the destructor, reports a failure. */
    void release() {
        const detail::AccessReleaser &how = raw_.get_deleter();
        cushare_status status = library().buffer_release(get(), how.stream);
        conclude(status, status == CUSHARE_OK ||
                             (how.access == CUSHARE_ACCESS_READ && status != CUSHARE_CAPTURING));
    }
    /** Ends a write without making a version. */
    void discard() {
        cushare_status status = library().buffer_discard(get(), raw_.get_deleter().stream);
        conclude(status, status != CUSHARE_CAPTURING && status != CUSHARE_INVALID_STATE);
    }

  private:
    friend class Buffer;
    Access(cushare_buffer *buffer, detail::AccessReleaser how) noexcept
        : Handle(buffer, std::move(how)) {}

    /* The buffer closes after the check, since closing may replace the error's text. */
    void conclude(cushare_status status, bool has_ended) {
        detail::BufferShare share;
        if (has_ended) {
            (void)raw_.release();
            share = std::move(raw_.get_deleter().share);
        }
        check(status);
    }
};

class Buffer : public detail::Handle<cushare_buffer, detail::BufferCloser> {
  public:
    Buffer(const Context &context, uint64_t bytes, cushare_buffer_options options = {})
        : Buffer(made_by(context, &detail::Library::buffer_create, bytes, detail::sized(options))) {
    }
    static Buffer export_from(const Context &context, const void *data, uint64_t bytes,
                              cushare_export_mode mode, cushare_buffer_options options = {},
                              detail::Stream stream = nullptr) {
        return made_by(context, &detail::Library::buffer_export, const_cast<void *>(data), bytes,
                       mode, detail::sized(options), stream);
    }
    static Buffer export_range(const Context &context, void *data, uint64_t bytes,
                               cushare_buffer_options options = {}) {
        return made_by(context, &detail::Library::buffer_export_range, data, bytes,
                       detail::sized(options));
    }
    static Buffer open(const Context &context, const std::string &name,
                       cushare_open_options options = {}, detail::Limit timeout = forever) {
        return made_by(context, &detail::Library::buffer_open, name.c_str(), detail::sized(options),
                       timeout.ms());
    }
    static Buffer open_ticket(const Context &context, const std::string &ticket,
                              cushare_open_options options = {}, detail::Limit timeout = forever) {
        return made_by(context, &detail::Library::buffer_open_ticket, ticket.c_str(),
                       detail::sized(options), timeout.ms());
    }

    /** For a coherent buffer; reach any other through acquire(). */
    template <class Element = void> Element *data() const &noexcept {
        return static_cast<Element *>(library().buffer_data(get()));
    }
    template <class Element = void> Element *data() const &&noexcept CUSHARE_BORROWS_ {
        return detail::borrowed(this, data<Element>());
    }
    uint64_t bytes() const noexcept {
        return library().buffer_bytes(get());
    }
    [[nodiscard]] Access acquire(cushare_access access, uint64_t min_version = 0,
                                 detail::Stream stream = nullptr, detail::Limit timeout = forever) {
        check(library().buffer_acquire(get(), access, min_version, stream, timeout.ms()));
        return acquired(access, stream);
    }
    Access acquire(cushare_access, uint64_t, int) = delete;
    [[nodiscard]] Polled<Access> try_acquire(cushare_access access, uint64_t min_version = 0,
                                             detail::Stream stream = nullptr,
                                             detail::Limit timeout = {}) {
        return library().polled(
            library().buffer_acquire(get(), access, min_version, stream, timeout.ms()),
            [&] { return acquired(access, stream); });
    }
    void share(const std::string &name) {
        check(library().buffer_share(get(), name.c_str()));
    }
    std::string share_ticket(cushare_ticket_options options = {}, detail::Limit timeout = forever) {
        char ticket[CUSHARE_TICKET_BYTES];
        check(library().buffer_share_ticket(get(), detail::sized(options), timeout.ms(), ticket));
        return ticket;
    }
    void wait_unshared(detail::Limit timeout = forever) {
        check(library().buffer_wait_unshared(get(), timeout.ms()));
    }
    [[nodiscard]] bool try_wait_unshared(detail::Limit timeout = {}) {
        return library().in_time(library().buffer_wait_unshared(get(), timeout.ms()));
    }
    cushare_buffer_info info() const {
        return library().read(library().buffer_get_info, get());
    }
    cushare_description description() const {
        return library().read(library().buffer_get_description, get());
    }
    cushare_connection connection() const {
        return library().read(library().buffer_get_connection, get());
    }
    std::vector<Connection> holders() const {
        return library().connections(library().buffer_get_holder, get());
    }
    void evict(uint64_t holder_id) {
        check(library().buffer_evict(get(), holder_id));
    }
    cushare_waitable *waitable() const noexcept {
        return library().buffer_waitable(get());
    }
    /** While an Access lasts, this leaves the closing to it, as the destructor does. */
    void close_after(detail::Stream stream) {
        detail::Owners *owners = get() ? raw_.get_deleter().owners : nullptr;
        if (owners && owners->count.fetch_sub(1) > 1) {
            (void)raw_.release();
            return;
        }
        cushare_status status = library().buffer_close_after(get(), stream);
        if (status != CUSHARE_CAPTURING) {
            (void)raw_.release();
            delete owners;
        } else if (owners) {
            owners->count.fetch_add(1);
        }
        check(status);
    }

  private:
    friend class Pool;
    Buffer() = default;

    template <class Parent, class... Arguments>
    static Buffer made_by(const Parent &parent, Arguments... arguments) {
        Buffer buffer;
        buffer.adopt(parent, arguments...);
        detail::Owners *owners = new detail::Owners{};
        owners->count.fetch_add(1);
        buffer.raw_.get_deleter().owners = owners;
        return buffer;
    }
    Access acquired(cushare_access access, cushare_stream stream) noexcept {
        raw_.get_deleter().owners->count.fetch_add(1);
        return {get(),
                {&library(), stream, access, detail::BufferShare(get(), raw_.get_deleter())}};
    }
};

class Pool : public detail::Handle<cushare_pool> {
  public:
    explicit Pool(const Context &context, cushare_pool_options options = {}) {
        adopt(context, &detail::Library::pool_create, detail::sized(options));
    }
    Buffer allocate(uint64_t bytes, cushare_buffer_options options = {},
                    detail::Limit timeout = forever) {
        return Buffer::made_by(*this, &detail::Library::pool_allocate, bytes,
                               detail::sized(options), timeout.ms());
    }
    cushare_pool_info info() const {
        return library().read(library().pool_get_info, get());
    }
};

} // namespace CUSHARE_NAMESPACE_
} // namespace cushare

#undef CUSHARE_JOIN_
#undef CUSHARE_EXPAND_
#undef CUSHARE_NAMESPACE_
#undef CUSHARE_HIDDEN_
#undef CUSHARE_BORROWS_
#undef CUSHARE_CALLS_
#undef CUSHARE_MEMBER_
#undef CUSHARE_ADDRESS_

#endif

#endif
