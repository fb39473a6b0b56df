/* Sockets, and the network interfaces behind them. */
#ifndef BRIDGE_ADDRESS_H
#define BRIDGE_ADDRESS_H

#include "bridge.h"

enum { ADDRESS_TEXT_BYTES = 320 };

/* Both refuse an address that is not loopback, unless there is a key. */
cushare_status address_bind(const bridge_options *options, int *listener);
cushare_status address_connect(const bridge_options *options, int *connection);
/* Makes a blocking call on the socket fail after this long. */
bool address_limit_waits(int socket, uint64_t timeout_ns);
void address_describe(int socket, bool is_peer, char text[ADDRESS_TEXT_BYTES]);
/* The interface that a connection uses, and its RDMA device if it has one, as UCX lists devices. */
cushare_status address_devices(int connection, char text[ADDRESS_TEXT_BYTES]);

#endif
