// The descriptors that the simulator keeps for itself, and passing them over sockets.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/un.h>

// Takes over a descriptor, or -1, and returns its new number. A real driver needs no descriptor for
// a handle, so ours move above the soft limit where there is room, and forked children close them.
int descriptor_keep(int descriptor);
void descriptor_close(int kept);
void descriptors_close_in_child(void);

// `to` is NULL for a connected socket.
bool descriptor_send(int socket, const struct sockaddr_un *to, const void *message, size_t size,
                     int descriptor);

// Returns the descriptor that came with a message of exactly that size, or -1.
int descriptor_receive(int socket, void *message, size_t size, int flags);
