/* Without --key, a server makes a random key, and gives it to processes of its own user through a
 * Unix socket. Asking who owns the TCP connection would not do, since a tunnel that this user runs
 * carries other users' connections too. */
#ifndef BRIDGE_LOCAL_KEY_H
#define BRIDGE_LOCAL_KEY_H

#include "key.h"

/* Listens for requests for the key of the server that has this bound TCP socket. */
cushare_status local_key_listen(int tcp_socket, int *listener);
/* Answers one request, without blocking. CUSHARE_DENIED if it is another user's. */
cushare_status local_key_answer(int listener, const shared_key *key);
/* Asks the server that this TCP socket is connected to. One that gives out no key leaves a random
 * one here, so that the handshake fails on both sides. */
cushare_status local_key_fetch(int tcp_socket, uint64_t timeout_ns, shared_key *key);

#endif
