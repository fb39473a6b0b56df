/* One suite, through the public API and with real processes, for every transport and driver. */
#include "suite.h"

int main(int argc, char **argv) {
    static const test_case *const groups[] = {context_cases,
                                              argument_cases,
                                              selection_cases,
                                              channel_cases,
                                              waiting_cases,
                                              ordering_cases,
                                              peer_cases,
                                              buffer_cases,
                                              export_cases,
                                              ticket_cases,
                                              keeper_cases,
                                              os_cases,
                                              guard_cases,
                                              buffer_guard_cases,
                                              nonsense_cases,
                                              pool_cases,
                                              progress_cases,
                                              protection_cases,
                                              sizing_cases,
                                              stream_pair_cases,
                                              event_cases,
                                              many_writer_cases,
                                              queue_cases,
                                              request_cases,
                                              copy_cases,
                                              capture_cases,
                                              contract_handle_cases,
                                              contract_ticket_cases,
                                              contract_durable_cases,
                                              contract_writer_cases,
                                              contract_os_cases,
                                              endurance_cases,
                                              NULL};
    return test_main(argc, argv, groups);
}
