/* The gate: a constructor, loaded into every process of a build with LD_PRELOAD.
 *
 * It holds no policy. It decides cheaply whether its process matters, describes it to the
 * wrapper, and does as told. protocol.py lists the messages; docs/design.md gives the reasons.
 *
 * It loads into everything, so it interposes nothing, prints nothing, and calls only functions
 * that both glibc 2.17 and musl have.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
  PACKET_BYTES = 192 * 1024, /* MAX_PACKET in protocol.py */
  ERROR_TAIL_BYTES = 64 * 1024, /* clang follows "out of memory" with a long backtrace */
  /* Clear of the numbers that programs reuse, and below the 1024 that make's select() allows. */
  FIRST_QUIET_FD = 100,
};

struct packet {
  char *bytes;
  size_t length, cursor;
};

struct process {
  int argc;
  char **argv;
  char exe[PATH_MAX];
  int wrapper;
  struct packet packet;
};

/* How the wrapper wants the program run. */
struct orders {
  int watched, expendable, joins, hold_output[3];
  char **new_argv;
};

extern const char *gnu_get_libc_version(void) __attribute__((weak));

/* A program built with AddressSanitizer refuses to start under any preload without this. */
#ifndef __SANITIZE_ADDRESS__
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
  return "verify_asan_link_order=0";
}
#endif

/* ---- Which processes matter ---- */

static const char *base_name(const char *path) {
  const char *slash = path ? strrchr(path, '/') : NULL;
  return slash ? slash + 1 : path ? path : "";
}

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value ? value : "";
}

/* strtol would do, but new glibc headers redirect it to a symbol that old ones lack. */
static long number(const char *text) {
  long value = 0;
  while (*text >= '0' && *text <= '9' && value < INT_MAX) value = value * 10 + (*text++ - '0');
  return value;
}

/* Whether `name` is in the slash-separated `list`, allowing for aarch64-linux-gnu-ld, clang-17. */
static int listed(const char *list, const char *name) {
  size_t name_length = strlen(name), bare_length = name_length;
  const char *dash = strrchr(name, '-');
  if (dash && dash[1] && !dash[1 + strspn(dash + 1, "0123456789.")]) bare_length = (size_t)(dash - name);
  while (*list) {
    size_t length = strcspn(list, "/");
    if (length == name_length && !memcmp(name, list, length)) return 1;
    if (length && length <= bare_length) {
      const char *tail = name + bare_length - length;
      if (!memcmp(tail, list, length) && (tail == name || tail[-1] == '-')) return 1;
    }
    list += length + (list[length] == '/');
  }
  return 0;
}

/* The path given to execve: a script's own, where /proc/self/exe is its interpreter's. */
static const char *executed_path(void) {
  const char *path = (const char *)getauxval(AT_EXECFN);
  return path ? path : "";
}

static int is_listed(const struct process *self, const char *list_variable) {
  const char *list = variable(list_variable);
  return listed(list, base_name(self->exe)) || listed(list, base_name(self->argv[0])) ||
         listed(list, base_name(executed_path()));
}

/* musl passes a constructor nothing, but the kernel put argc and argv just below environ. */
static char **find_arguments(int *argc) {
  char **end = environ - 1;
  for (*argc = 0; (uintptr_t)end[-*argc - 1] != (uintptr_t)*argc;) ++*argc;
  return end - *argc;
}

/* ---- Packets: fields that each end in a NUL ---- */

static void put(struct packet *packet, const char *field) {
  size_t size = strlen(field) + 1;
  if (size > PACKET_BYTES - packet->length) {
    packet->length = PACKET_BYTES; /* a full packet tells the wrapper that fields are missing */
    return;
  }
  memcpy(packet->bytes + packet->length, field, size);
  packet->length += size;
}

static void put_number(struct packet *packet, long value) {
  char text[24];
  snprintf(text, sizeof text, "%ld", value);
  put(packet, text);
}

static struct packet *begin(struct process *self, const char *verb) {
  self->packet.length = 0;
  put(&self->packet, verb);
  return &self->packet;
}

static int send_packet(struct process *self) {
  ssize_t sent;
  do sent = send(self->wrapper, self->packet.bytes, self->packet.length, MSG_NOSIGNAL);
  while (sent < 0 && errno == EINTR);
  return sent > 0;
}

static const char *next_field(struct packet *packet) {
  if (packet->cursor >= packet->length) return "";
  const char *field = packet->bytes + packet->cursor;
  packet->cursor += strlen(field) + 1;
  return field;
}

/* The verb of the next packet, or NULL once the wrapper is gone. */
static const char *receive(struct process *self) {
  ssize_t size;
  do size = recv(self->wrapper, self->packet.bytes, PACKET_BYTES - 1, 0);
  while (size < 0 && errno == EINTR);
  if (size <= 0) return NULL;
  self->packet.bytes[size] = '\0';
  self->packet.length = (size_t)size;
  self->packet.cursor = 0;
  return next_field(&self->packet);
}

static int is(const char *verb, const char *expected) { return verb && !strcmp(verb, expected); }

/* Moves a descriptor out of the way, also of a stdin or stdout that the program finds closed. */
static int set_aside(int fd, int command) {
  if (fd < 0) return fd;
  int moved = fcntl(fd, command, FIRST_QUIET_FD);
  if (moved < 0) moved = fcntl(fd, command, 3);
  close(fd);
  return moved;
}

static int connect_to_wrapper(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char *path = variable("JOBSERVER_SOCKET");
  if (strlen(path) >= sizeof address.sun_path) return -1;
  strcpy(address.sun_path, path);
  int fd = set_aside(socket(AF_UNIX, SOCK_SEQPACKET, 0), F_DUPFD_CLOEXEC);
  while (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
    if (errno == EINTR) continue;
    close(fd);
    return -1;
  }
  return fd;
}

/* ---- Starting ---- */

static _Noreturn void die_of(int signal_number) {
  struct rlimit no_core = {0, 0}; /* ours would overwrite the program's */
  sigset_t only;
  setrlimit(RLIMIT_CORE, &no_core);
  signal(signal_number, SIG_DFL);
  sigemptyset(&only);
  sigaddset(&only, signal_number);
  sigprocmask(SIG_UNBLOCK, &only, NULL);
  kill(getpid(), signal_number);
  _exit(128 + signal_number);
}

static _Noreturn void end_as(int status) {
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  _exit(WEXITSTATUS(status));
}

static char **copy_remaining_fields(struct packet *packet) {
  size_t count = 0;
  for (size_t at = packet->cursor; at < packet->length; at++) count += !packet->bytes[at];
  char **fields = calloc(count + 1, sizeof *fields);
  for (size_t index = 0; fields && index < count; index++) fields[index] = strdup(next_field(packet));
  return fields;
}

static struct orders follow_orders(struct process *self) {
  struct packet *packet = &self->packet;
  struct orders orders = {0};
  for (const char *order; *(order = next_field(packet));) {
    if (is(order, "set")) {
      const char *name = next_field(packet);
      setenv(name, next_field(packet), 1);
    } else if (is(order, "argument")) {
      long index = number(next_field(packet));
      const char *word = next_field(packet);
      if (index < self->argc) self->argv[index] = strdup(word);
    } else if (is(order, "hold")) {
      orders.hold_output[number(next_field(packet)) == 1 ? 1 : 2] = 1;
    } else if (is(order, "cd")) {
      if (chdir(next_field(packet)) < 0) _exit(126);
    } else if (is(order, "exec")) {
      orders.new_argv = copy_remaining_fields(packet);
    }
    orders.watched |= is(order, "watch");
    orders.joins |= is(order, "join");
    orders.expendable |= is(order, "expendable");
  }
  return orders;
}

/* Lets this process's children see that they are its jobs. */
static void become_spawner(void) {
  char value[96];
  const char *kind = variable("JOBSERVER_SPAWNER");
  if (*kind != '?') return;
  snprintf(value, sizeof value, "%ld%s", (long)getpid(), kind + 1);
  setenv("JOBSERVER_SPAWNER", value, 1);
}

/* ---- The stub: the parent that stays behind while a watched program runs ---- */

static void offer_to_oom_killer(void) {
  int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (fd < 0) return;
  ssize_t ignored = write(fd, "1000", 4);
  (void)ignored;
  close(fd);
}

/* Output is held back until the program ends, so that a restart prints nothing twice. */
static int hold(int stream) {
  if (isatty(stream) || fcntl(stream, F_GETFD) < 0) return -1;
  int fd = set_aside((int)syscall(SYS_memfd_create, "jobserver", 0), F_DUPFD_CLOEXEC);
  if (fd >= 0) fcntl(fd, F_SETFL, O_APPEND);
  return fd;
}

static int release(int held, int stream, char *buffer) {
  ssize_t size;
  for (off_t at = 0; held >= 0 && (size = pread(held, buffer, PACKET_BYTES, at)) > 0;) {
    ssize_t written = write(stream, buffer, (size_t)size);
    if (written >= 0) at += written;
    else if (errno == EAGAIN) poll(&(struct pollfd){stream, POLLOUT, 0}, 1, -1);
    else if (errno != EINTR) return 0;
  }
  return 1;
}

static void put_tail(struct packet *packet, int held) {
  char *tail = packet->bytes + packet->length;
  off_t size = held < 0 ? 0 : lseek(held, 0, SEEK_END);
  if (size > 0) size = pread(held, tail, ERROR_TAIL_BYTES, size > ERROR_TAIL_BYTES ? size - ERROR_TAIL_BYTES : 0);
  tail[size > 0 ? size : 0] = '\0';
  packet->length += strlen(tail) + 1;
}

/* The terminal signals a whole process group, and so does ninja: the child has its own copy. */
static int reached_child_too(const struct signalfd_siginfo *info) {
  return info->ssi_code == SI_KERNEL || (getpgrp() == getpid() && (pid_t)info->ssi_pid == getppid());
}

struct ending {
  int status, interrupted_by;
  struct rusage usage;
};

/* Passes on signals, the wrapper's and everyone else's, until the child ends. */
static struct ending supervise(struct process *self, pid_t child, int signals) {
  struct ending ending = {0};
  while (wait4(child, &ending.status, WNOHANG, &ending.usage) != child) {
    struct pollfd events[] = {{signals, POLLIN, 0}, {self->wrapper, POLLIN, 0}};
    struct signalfd_siginfo info;
    if (poll(events, 2, -1) <= 0) continue;
    if (events[0].revents && read(signals, &info, sizeof info) == sizeof info && info.ssi_signo != SIGCHLD) {
      if (!reached_child_too(&info)) kill(child, (int)info.ssi_signo);
      if (info.ssi_signo == SIGUSR1 || info.ssi_signo == SIGUSR2) continue;
      kill(child, SIGCONT); /* a paused child could not act on it */
      ending.interrupted_by = (int)info.ssi_signo;
    }
    if (!events[1].revents) continue;
    const char *verb = receive(self);
    if (is(verb, "signal")) kill(child, (int)number(next_field(&self->packet)));
    if (is(verb, "interrupt")) kill(getpgrp() == getpid() ? 0 : child, SIGINT);
    if (!verb) {
      close(self->wrapper);
      self->wrapper = -1;
      kill(child, SIGCONT);
    }
  }
  return ending;
}

/* Reports how the child ended. Returns the wrapper's answer, or NULL if there is none. */
static const char *report(struct process *self, const struct ending *ending, int held_errors, int ask) {
  struct packet *packet = begin(self, "exited");
  put_number(packet, ending->status);
  put_number(packet, ending->usage.ru_maxrss);
  put_number(packet, ending->interrupted_by);
  put_tail(packet, ending->status ? held_errors : -1);
  if (self->wrapper < 0 || !send_packet(self) || !ask) return NULL;
  const char *verb;
  do verb = receive(self);
  while (is(verb, "signal") || is(verb, "interrupt"));
  return verb;
}

static void block_passed_signals(sigset_t *blocked, sigset_t *before) {
  static const int passed[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
  sigemptyset(blocked);
  sigaddset(blocked, SIGCHLD);
  for (size_t index = 0; index < sizeof passed / sizeof *passed; index++) {
    struct sigaction action;
    sigaction(passed[index], NULL, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(blocked, passed[index]);
  }
  sigprocmask(SIG_BLOCK, blocked, before);
}

/* Returns in the child, which goes on to main(). The parent ends as its last child did. */
static void run_watched(struct process *self, struct orders orders) {
  struct sigaction reap = {.sa_handler = SIG_DFL}, on_child;
  sigset_t blocked, before;
  pid_t stub = getpid();
  sigaction(SIGCHLD, &reap, &on_child);
  for (;;) {
    block_passed_signals(&blocked, &before);
    int signals = set_aside(signalfd(-1, &blocked, 0), F_DUPFD_CLOEXEC), held[3] = {-1, -1, -1};
    for (int stream = 1; stream <= 2; stream++)
      if (orders.hold_output[stream]) held[stream] = hold(stream);
    /* The wrapper counts on a held result: without one it must not restart the program. */
    int repeatable = !orders.hold_output[1] || held[1] >= 0;

    /* With no process or descriptor to spare, the program still runs, only unwatched. */
    pid_t child = signals < 0 ? -1 : fork();
    if (child <= 0) {
      if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* whoever kills the stub means the program */
        if (getppid() != stub) die_of(SIGKILL);
        put_number(begin(self, "started"), repeatable);
        send_packet(self);
      }
      for (int stream = 1; stream <= 2; stream++) {
        if (child == 0 && held[stream] >= 0) dup2(held[stream], stream);
        close(held[stream]);
      }
      close(signals);
      close(self->wrapper);
      sigaction(SIGCHLD, &on_child, NULL);
      sigprocmask(SIG_SETMASK, &before, NULL);
      if (orders.expendable) offer_to_oom_killer();
      if (child < 0 || !orders.new_argv) return;
      become_spawner();
      execv(self->exe, orders.new_argv);
      _exit(126);
    }

    struct ending ending = supervise(self, child, signals);
    close(signals);
    sigprocmask(SIG_SETMASK, &before, NULL);
    const char *verb = report(self, &ending, held[2], ending.status || orders.new_argv);
    if (is(verb, "again")) {
      close(held[1]);
      close(held[2]);
      while (is(verb = receive(self), "signal")) {}
      if (!is(verb, "go")) die_of(SIGTERM);
      orders = follow_orders(self);
      continue;
    }
    if (is(verb, "exit")) ending.status = (int)number(next_field(&self->packet));
    /* Hanging up frees the slot: the reader of a held result may be waiting for it. */
    if (held[1] >= 0) close(self->wrapper);
    release(held[2], 2, self->packet.bytes);
    if (!release(held[1], 1, self->packet.bytes) && !ending.status) _exit(1);
    end_as(ending.status);
  }
}

/* ---- Announcing ---- */

/* Each client needs its own open: make 4.3 sets O_NONBLOCK on it, and make 4.2 dies of that. */
static void open_pool(int pool[2]) {
  pool[0] = set_aside(open(variable("JOBSERVER_FIFO"), O_RDWR), F_DUPFD);
  pool[1] = set_aside(open(variable("JOBSERVER_RETURNS"), O_WRONLY | O_NONBLOCK), F_DUPFD);
}

static void describe(struct process *self, const char *role, const int pool[2]) {
  char cwd[PATH_MAX];
  struct packet *packet = begin(self, role);
  put(packet, variable("JOBSERVER_JOB"));
  put(packet, variable("JOBSERVER_SPAWNER"));
  put(packet, variable("MAKEFLAGS"));
  put_number(packet, pool[0]);
  put_number(packet, pool[1]);
  put(packet, getcwd(cwd, sizeof cwd) ? cwd : "/");
  put(packet, self->exe);
  put(packet, executed_path());
  for (int index = 0; index < self->argc; index++) put(packet, self->argv[index]);
}

/* Asks the wrapper what to do, and returns when the program may run. */
static void announce(struct process *self, const char *role) {
  int is_job = is(role, "job"), pool[2] = {-1, -1};
  int is_widened = is_job && strstr(variable("JOBSERVER_SPAWNER"), " gates ");
  self->wrapper = connect_to_wrapper();
  if (self->wrapper < 0) {
    /* Daemons outlive builds, but the jobs of a widened ninja would all start at once. */
    if (is_widened && (errno == ENOENT || errno == ECONNREFUSED)) die_of(SIGINT);
    return;
  }
  self->packet.bytes = mmap(NULL, PACKET_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (self->packet.bytes == MAP_FAILED) {
    close(self->wrapper);
    return;
  }
  if (is(role, "client")) open_pool(pool);
  describe(self, role, pool);
  const char *verb = send_packet(self) ? receive(self) : "leave";
  if (!verb || is(verb, "interrupt")) die_of(is_job ? SIGINT : SIGTERM);

  int stays_connected = is(verb, "go");
  struct orders orders = follow_orders(self);
  if (!orders.joins) {
    close(pool[0]);
    close(pool[1]);
  }
  if (is_job) setenv("JOBSERVER_SPAWNER", "", 1); /* or an exec would announce it again */
  if (orders.watched) run_watched(self, orders);
  else if (!stays_connected) close(self->wrapper);
  /* Otherwise the socket stays open, and closes with the program to tell of its end. */
  become_spawner();
  munmap(self->packet.bytes, PACKET_BYTES);
}

/* A make whose makefile adds -j to MAKEFLAGS closes our pool and opens one of its own. */
static int has_left_pool(const char *spawner) {
  const char *field = strstr(spawner, " fd=");
  char path[64], link[24] = "";
  if (!field) return 0;
  snprintf(path, sizeof path, "/proc/%ld/fd/%ld", number(spawner), number(field + 4));
  if (readlink(path, link, 1) > 0 || errno != ENOENT) return 0;
  /* A sandbox's /proc may number processes as another namespace does. */
  return readlink("/proc/self", link, sizeof link - 1) > 0 && number(link) == getpid();
}

/* JOBSERVER_SPAWNER is "PID gates ID" where that process's children must wait for a slot, and
 * "PID tokens [fd=POOL] ID" where it has already taken a token for each. */
static int is_job_that_waits(void) {
  const char *spawner = variable("JOBSERVER_SPAWNER");
  if (!*spawner || number(spawner) != getppid()) return 0;
  if (strstr(spawner, " gates ") || has_left_pool(spawner)) return 1;
  char job[96];
  snprintf(job, sizeof job, "%s.%ld", strrchr(spawner, ' ') ? strrchr(spawner, ' ') + 1 : "", (long)getpid());
  setenv("JOBSERVER_JOB", job, 1);
  return 0;
}

/* A ninja that the stub started with new arguments has already been announced. */
static int is_own_spawner(void) {
  const char *spawner = variable("JOBSERVER_SPAWNER");
  return number(spawner) == getpid() && strstr(spawner, " gates ");
}

__attribute__((constructor)) static void gate(int argc, char **argv) {
  if (!getenv("JOBSERVER_SOCKET")) return;
  int errno_before = errno;
  struct process self = {.argc = argc, .argv = argv};
  if (!gnu_get_libc_version) self.argv = find_arguments(&self.argc);
  if (readlink("/proc/self/exe", self.exe, sizeof self.exe - 1) > 0 && !is_own_spawner()) {
    if (is_job_that_waits()) announce(&self, "job");
    if (is_listed(&self, "JOBSERVER_GATE_CLIENTS")) announce(&self, "client");
    else if (is_listed(&self, "JOBSERVER_GATE_PROGRAMS")) announce(&self, "program");
  }
  errno = errno_before;
}
