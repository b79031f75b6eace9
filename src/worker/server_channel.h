/* The worker's end of its sockets to the server. It blocks: the server always reads, and answers at
 * once unless a job's record must first reach the disk. If the server has gone, sending does
 * nothing and receiving fails. */
#ifndef RECURD_WORKER_SERVER_CHANNEL_H
#define RECURD_WORKER_SERVER_CHANNEL_H

#include "wire/channel.h"

/* The answer's code is ERROR_NONE if this returns true. */
bool ask_server(struct packet packet, const void *payload, struct error *answer);
bool ask_ledger(enum packet_kind kind, struct workspace_id id, struct charge charge,
                struct error *answer);
void report_durable(struct workspace_id id, uint64_t step);
void send_packet(struct packet packet, const void *payload);
void send_failure(uint64_t call, const struct error *error);
bool packet_is_waiting(void);
/* Waits for one, or for `descriptor` or a watched socket to be readable, for up to so long. Either
 * may be -1. */
bool await_packet(int descriptor, int milliseconds);
/* For less than a second. */
bool await_packet_briefly(int descriptor, int64_t microseconds);
bool receive_packet(struct packet *packet, uint8_t *payload);

/* The socket of the link that is this call, or -1. */
int ask_for_socket(uint64_t call);
/* For up to MAX_STREAMS at a time, and one for the device. */
void socket_watch(int socket);
void socket_unwatch(int socket);
/* True once, if the last look for a packet found it readable. */
bool socket_take_readiness(int socket);

#endif
