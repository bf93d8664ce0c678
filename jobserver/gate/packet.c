/* The connection to the wrapper. A packet is a list of fields that each end in a NUL. */
#include "gate.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* Moves a descriptor out of the way, also of a stdin or stdout that the program finds closed. */
int set_aside(int fd, int command) {
  if (fd < 0) return fd;
  int moved = fcntl(fd, command, FIRST_QUIET_FD);
  if (moved < 0) moved = fcntl(fd, command, 3);
  close(fd);
  return moved;
}

/* Anyone can listen on an abstract name, and on the socket's path once the build has ended.
 * These are system calls because fakeroot replaces the C library's. */
static int peer_is_our_user(int fd, const char *path, int is_abstract) {
  struct ucred peer;
  struct stat file;
  socklen_t size = sizeof peer;
  uid_t user = (uid_t)syscall(SYS_geteuid);
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size)) return 0;
  if (peer.pid != getpid()) return peer.uid == user;
  /* gVisor has described us instead of the peer. Only a file has an owner to go by. */
  return !is_abstract && look_at(AT_FDCWD, path, &file) && file.st_uid == user;
}

static int connect_to(const char *path, int is_abstract) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  if (strlen(path) + 2 > sizeof address.sun_path) return -1;
  strcpy(address.sun_path + is_abstract, path);
  socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path) + 1);
  int fd = set_aside(socket(AF_UNIX, SOCK_SEQPACKET, 0), F_DUPFD_CLOEXEC), failed;
  if (fd < 0) return -1;
  do failed = connect(fd, (struct sockaddr *)&address, size);
  while (failed && errno == EINTR);
  if (!failed && peer_is_our_user(fd, path, is_abstract)) return fd;
  close(fd);
  errno = ECONNREFUSED;
  return -1;
}

/* A step may have deleted the run's folder, or a sandbox may hide it. So the wrapper also listens
 * on the same name in the abstract namespace. */
void connect_to_wrapper(struct process *self) {
  self->wrapper = connect_to(setting(SOCKET), 0);
  self->sees_folder = self->wrapper >= 0;
  if (!self->sees_folder) self->wrapper = connect_to(setting(SOCKET), 1);
}

void put(struct packet *packet, const char *field) {
  size_t size = strlen(field) + 1;
  if (size > PACKET_BYTES - packet->length) {
    packet->length = PACKET_BYTES; /* a full packet tells the wrapper that fields are missing */
    return;
  }
  memcpy(packet->bytes + packet->length, field, size);
  packet->length += size;
}

void put_number(struct packet *packet, long value) {
  char text[24];
  snprintf(text, sizeof text, "%ld", value);
  put(packet, text);
}

struct packet *begin(struct process *self, const char *verb) {
  self->packet.length = 0;
  put_number(&self->packet, getpid());
  put(&self->packet, verb);
  return &self->packet;
}

int send_packet(struct process *self) {
  ssize_t sent;
  do sent = send(self->wrapper, self->packet.bytes, self->packet.length, MSG_NOSIGNAL);
  while (sent < 0 && errno == EINTR);
  return sent > 0;
}

const char *next_field(struct packet *packet) {
  if (packet->cursor >= packet->length) return "";
  const char *field = packet->bytes + packet->cursor;
  packet->cursor += strlen(field) + 1;
  return field;
}

/* The verb of the next packet, or NULL once the wrapper is gone. */
const char *receive(struct process *self) {
  ssize_t size;
  do size = recv(self->wrapper, self->packet.bytes, PACKET_BYTES - 1, 0);
  while (size < 0 && errno == EINTR);
  if (size <= 0) return NULL;
  self->packet.bytes[size] = '\0';
  self->packet.length = (size_t)size;
  self->packet.cursor = 0;
  return next_field(&self->packet);
}

static char **copy_remaining_fields(struct packet *packet) {
  size_t count = 0;
  for (size_t at = packet->cursor; at < packet->length; at++) count += !packet->bytes[at];
  char **fields = allocate((count + 1) * sizeof *fields);
  for (size_t index = 0; index < count; index++) fields[index] = copy_of(next_field(packet));
  return fields;
}

static void prepend(struct packet *packet) {
  const char *name = next_field(packet), *item = next_field(packet), *separator = next_field(packet);
  const char *old = value_in(environ, name);
  char *value = allocate(strlen(item) + strlen(separator) + length_of(old) + 1), *end = append(value, item);
  if (old) append(append(end, separator), old);
  set_variable(name, value);
}

/* Carries out the orders that take effect at once, and returns the others. */
struct orders follow_orders(struct process *self) {
  struct packet *packet = &self->packet;
  struct orders orders = {0};
  for (const char *order; *(order = next_field(packet));) {
    if (is(order, "set")) {
      const char *name = next_field(packet);
      set_variable(name, next_field(packet));
    } else if (is(order, "prepend")) {
      prepend(packet);
    } else if (is(order, "argument")) {
      long index = number(next_field(packet));
      const char *word = next_field(packet);
      if (index < self->argc) self->argv[index] = copy_of(word);
    } else if (is(order, "reveal")) {
      reveal_settings(self->argv);
    } else if (is(order, "hold")) {
      orders.hold_output[number(next_field(packet)) == 1 ? 1 : 2] = 1;
    } else if (is(order, "restartable")) {
      orders.source_folder = copy_of(next_field(packet));
    } else if (is(order, "cd")) {
      if (chdir(next_field(packet)) < 0) _exit(126);
    } else if (is(order, "exec")) {
      orders.new_argv = copy_remaining_fields(packet);
    }
    orders.watched |= is(order, "watch");
    orders.joins |= is(order, "join");
    orders.relays |= is(order, "relay");
    orders.is_isolated |= is(order, "isolate");
    orders.is_phase |= is(order, "phase");
  }
  return orders;
}
