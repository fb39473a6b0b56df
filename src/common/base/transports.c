#include "base/transports.h"
#include "base/text.h"

#include <string.h>

static const struct {
    cushare_transport transport;
    const char *name;
} ranked[CS_TRANSPORT_COUNT] = {{CUSHARE_TRANSPORT_VMM, "vmm"},
                                {CUSHARE_TRANSPORT_IPC, "ipc"},
                                {CUSHARE_TRANSPORT_MAPPED, "mapped"},
                                {CUSHARE_TRANSPORT_STAGED, "staged"},
                                {CUSHARE_TRANSPORT_HOST, "host"}};

cushare_transport cs_transport_at(unsigned rank) {
    return ranked[rank].transport;
}

unsigned cs_transport_rank(cushare_transport transport) {
    unsigned rank = 0;
    while (rank < CS_TRANSPORT_COUNT && ranked[rank].transport != transport) {
        rank++;
    }
    return rank;
}

uint32_t cs_transports_better_than(cushare_transport transport) {
    uint32_t set = 0;
    for (unsigned rank = 0; rank < cs_transport_rank(transport); rank++) {
        set |= ranked[rank].transport;
    }
    return set;
}

const char *cushare_transport_name(cushare_transport transport) {
    unsigned rank = cs_transport_rank(transport);
    return rank < CS_TRANSPORT_COUNT ? ranked[rank].name : "none";
}

static uint32_t transports_called(const char *word, size_t length) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        if (cs_text_is_word(word, length, ranked[i].name)) {
            return cs_transport_at(i);
        }
    }
    if (cs_text_is_word(word, length, "device")) {
        return CUSHARE_TRANSPORTS_DEVICE;
    }
    return cs_text_is_word(word, length, "auto") ? CS_ALL_TRANSPORTS : 0;
}

cushare_status cushare_transports_parse(const char *list, uint32_t *transports) {
    static const char separators[] = ", \t\r\n";
    if (!list || !transports) {
        return cs_fail_null(list ? "transports" : "list");
    }
    uint32_t set = 0;
    const char *word = list + strspn(list, separators);
    do {
        size_t length = strcspn(word, separators);
        uint32_t transport = transports_called(word, length);
        if (!transport) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "\"%.*s\" is not a transport; list some of vmm, ipc, mapped, staged and "
                           "host, with commas, or use device or auto",
                           (int)(length < 64 ? length : 64), word);
        }
        set |= transport;
        word += length;
        word += strspn(word, separators);
    } while (*word);
    *transports = set;
    return CUSHARE_OK;
}

cushare_status cs_transports_narrow(uint32_t *set, uint32_t option) {
    if (option == 0) {
        return CUSHARE_OK;
    }
    if ((option & CS_ALL_TRANSPORTS) == 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "transports is %#x, which names none; combine CUSHARE_TRANSPORT_ constants",
                       (unsigned)option);
    }
    if ((*set & option) == 0) {
        return cs_fail(CUSHARE_NO_TRANSPORT,
                       "the transports option leaves nothing that the context and "
                       "CUSHARE_TRANSPORT allow; widen one of them");
    }
    *set &= option;
    return CUSHARE_OK;
}

void cs_reasons_add(cs_reasons *reasons, uint32_t set, const char *format, ...) {
    char text[CS_REASON_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        if ((set & cs_transport_at(i)) && !reasons->text[i][0]) {
            cs_text_printable(reasons->text[i], CS_REASON_BYTES, text);
        }
    }
}

bool cs_reasons_allow(cs_reasons *reasons, cushare_transport transport, uint32_t allowed,
                      const char *whose) {
    if (!(allowed & transport)) {
        cs_reasons_add(reasons, transport, "not allowed by the %s's options or CUSHARE_TRANSPORT",
                       whose);
    }
    return (allowed & transport) != 0;
}

/* Lists the first `count` reasons, naming together neighbours that share one. */
static void append_reasons(const cs_reasons *reasons, unsigned count, char *out, size_t size) {
    const char *lead = "";
    for (unsigned i = 0; i < count; i++) {
        if (!reasons->text[i][0]) {
            continue;
        }
        cs_append(out, size, "%s%s", lead, ranked[i].name);
        lead = ", ";
        if (i + 1 == count || strcmp(reasons->text[i], reasons->text[i + 1]) != 0) {
            cs_append(out, size, ": %s", reasons->text[i]);
            lead = "; ";
        }
    }
}

cushare_status cs_reasons_fail(const cs_reasons *reasons) {
    char list[CS_MESSAGE_BYTES] = "";
    append_reasons(reasons, CS_TRANSPORT_COUNT, list, sizeof list);
    return cs_fail(CUSHARE_NO_TRANSPORT,
                   "no allowed transport works (%s); allow another, or run cushare-probe", list);
}

void cs_reasons_explain(const cs_reasons *reasons, cushare_connection *connection) {
    unsigned better = 0;
    while (connection->transport && better < CS_TRANSPORT_COUNT &&
           cs_transport_at(better) != connection->transport) {
        cushare_reason *reason = &connection->passed_over[better];
        reason->transport = cs_transport_at(better);
        cs_text_copy(reason->text, sizeof reason->text, reasons->text[better]);
        better++;
    }
    connection->passed_over_count = better;

    char *out = connection->summary;
    size_t size = sizeof connection->summary;
    cs_text_copy(out, size, cushare_transport_name(connection->transport));
    if (connection->transport == CUSHARE_TRANSPORT_NONE) {
        cs_append(out, size, ": nothing is mapped");
    } else if (connection->transport != CUSHARE_TRANSPORT_STAGED) {
        cs_append(out, size, ", zero-copy");
    } else if (connection->unpinned) {
        /* The transport's own entry says why it is slower than it might be. */
        cs_append(out, size, ", unpinned because %s", reasons->text[better]);
    }
    if (connection->downgrades) {
        cs_append(out, size, ", downgraded after it was opened");
    }
    if (better > 0) {
        cs_append(out, size, " (passed over ");
        append_reasons(reasons, better, out, size);
        cs_append(out, size, ")");
    }
}
