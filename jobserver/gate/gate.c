/* The constructor: decides whether this process matters, and if so announces it to the wrapper. */
#include "gate.h"

#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>

extern const char *gnu_get_libc_version(void) __attribute__((weak));

/* For a sanitized program whose parent has no gate. attach.c sees to the others. */
#ifndef __SANITIZE_ADDRESS__
EXPORTED const char *__asan_default_options(void) { return ASAN_OPTION; }
#endif

/* The path given to execve: a script's own, where /proc/self/exe is its interpreter's. */
static const char *executed_path(void) {
  const char *path = (const char *)getauxval(AT_EXECFN);
  return path ? path : "";
}

static int is_listed(const struct process *self, enum variable which) {
  const char *list = setting(which);
  return listed(list, self->exe) || listed(list, self->argv[0]) || listed(list, executed_path());
}

/* musl passes a constructor nothing, but the kernel put argc and argv just below environ. */
static char **find_arguments(int *argc) {
  char **end = environ - 1;
  for (*argc = 0; (uintptr_t)end[-*argc - 1] != (uintptr_t)*argc;) ++*argc;
  return end - *argc;
}

/* `env -u LD_PRELOAD COMMAND` is how users ask us to leave a command alone. */
static int is_asked_to_leave(const struct process *self) {
  if (!self->argc || !is(base_name(self->argv[0]), "env")) return 0;
  for (char **word = self->argv + 1; *word; word++) {
    int follows_unset = is(word[-1], "-u") || is(word[-1], "--unset");
    if (follows_unset ? is(*word, "LD_PRELOAD") : is(*word, "-uLD_PRELOAD") || is(*word, "--unset=LD_PRELOAD")) return 1;
    if (!follows_unset && **word != '-') break;
  }
  return 0;
}

/* Each client needs its own open: make 4.3 sets O_NONBLOCK on it, and make 4.2 dies of that. */
static void open_pool(int pool[2]) {
  pool[0] = set_aside(open(setting(FIFO), O_RDWR), F_DUPFD);
  pool[1] = set_aside(open(setting(RETURNS), O_WRONLY | O_NONBLOCK), F_DUPFD);
}

static void describe(struct process *self, const char *role, const int pool[2]) {
  char cwd[PATH_MAX];
  struct packet *packet = begin(self, role);
  put(packet, setting(JOB));
  put(packet, setting(SPAWNER));
  put(packet, variable("MAKEFLAGS"));
  put(packet, variable("GNUMAKEFLAGS"));
  put_number(packet, pool[0]);
  put_number(packet, pool[1]);
  put(packet, getcwd(cwd, sizeof cwd) ? cwd : "/");
  put(packet, self->exe);
  put(packet, executed_path());
  for (int index = 0; index < self->argc; index++) put(packet, self->argv[index]);
}

static int make_room_for_packets(struct process *self) {
  self->packet.bytes = mmap(NULL, PACKET_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (self->packet.bytes == MAP_FAILED) close(self->wrapper);
  return self->packet.bytes != MAP_FAILED;
}

/* Returns when the program may run. */
static void obey(struct process *self, const char *verb, int is_job, const int pool[2]) {
  if (!verb || is(verb, "interrupt")) die_of(is_job ? SIGINT : SIGTERM);
  int stays_connected = is(verb, "go");
  if (!stays_connected && !is(verb, "leave")) self->packet.length = 0;
  struct orders orders = follow_orders(self);
  if (!orders.joins) {
    close(pool[0]);
    close(pool[1]);
  }
  if (is_job) set_variable(VARIABLE_NAMES[SPAWNER], ""); /* or an exec would announce it again */
  if (orders.watched) run_watched(self, orders);
  else if (!stays_connected) close(self->wrapper);
  if (orders.new_argv && !orders.watched) execvp(orders.new_argv[0], orders.new_argv);
  /* Otherwise the socket stays open, and closes with the program to tell of its end. */
  become_spawner();
  munmap(self->packet.bytes, PACKET_BYTES);
}

/* Asks the wrapper what to do, and returns when the program may run. */
static void announce(struct process *self, const char *role) {
  int is_job = is(role, "job"), pool[2] = {-1, -1};
  /* With no wrapper a process runs as if there were no gate, since daemons outlive builds. But the
   * jobs of a ninja whose -j we raised would then all start at once. */
  int needs_wrapper = is_job && strstr(setting(SPAWNER), " widened ");
  connect_to_wrapper(self);
  if (self->wrapper < 0) {
    if (needs_wrapper && errno == ECONNREFUSED) die_of(SIGINT);
    return;
  }
  if (!make_room_for_packets(self)) return;
  if (is(role, "client") && self->sees_folder) open_pool(pool);
  describe(self, role, pool);
  errno = 0;
  const char *verb = send_packet(self) ? receive_or_park(self) : NULL;
  /* An error means that the wrapper ended before it read this. Otherwise it was killed. */
  obey(self, !verb && errno && !needs_wrapper ? "unheard" : verb, is_job, pool);
}

static _Noreturn void wait_in_programs_place(struct process *self) {
  keep_attached();
  if (make_room_for_packets(self)) obey(self, receive(self), 0, (int[]){-1, -1});
  execv(self->exe, self->argv);
  _exit(126);
}

/* A make whose makefile adds -j to MAKEFLAGS closes our pool and opens one of its own. */
static int has_left_pool(const char *spawner) {
  const char *field = strstr(spawner, " fd=");
  char path[64], link[1];
  if (!field) return 0;
  snprintf(path, sizeof path, "/proc/%ld/fd/%ld", number(spawner), number(field + 4));
  return readlink(path, link, 1) < 0 && errno == ENOENT && proc_is_ours();
}

/* JOBSERVER_SPAWNER is "PID gates ID" or "PID widened ID" where that process's children must wait
 * for a slot, and "PID tokens [fd=POOL | plain] ID" where it has already taken a token for each.
 * A plain make needs none, since it runs one job at a time, unless its makefile has added a -j. */
static int is_job_that_waits(void) {
  const char *spawner = setting(SPAWNER), *id = strrchr(spawner, ' ');
  if (!id || number(spawner) != getppid()) return 0;
  if (!strstr(spawner, " tokens ") || has_left_pool(spawner)) return 1;
  if (strstr(spawner, " plain ") && !has_offer()) {
    if (makeflags_ask_for_jobs()) return 1;
    make_offer();
  }
  char job[96];
  snprintf(job, sizeof job, "%s.%ld", id + 1, (long)getpid());
  set_variable(VARIABLE_NAMES[JOB], job);
  return 0;
}

__attribute__((constructor)) static void gate(int argc, char **argv) {
  int errno_before = errno;
  struct process self = {.argc = argc, .argv = argv};
  find_real_functions();
  if (!gnu_get_libc_version) self.argv = find_arguments(&self.argc);
  int is_wrapped = environ && load_settings();
  /* Go starts programs by a system call of its own, and can only pass on what it sees. */
  if (environ && !(is_wrapped && is_written_in_go() && launches_tools(self.argv))) hide_what_we_added();
  if (is_wrapped && take_over_parked(&self)) wait_in_programs_place(&self);
  if (is_wrapped && readlink("/proc/self/exe", self.exe, sizeof self.exe - 1) > 0) {
    int leaves = is_asked_to_leave(&self), is_client = is_listed(&self, CLIENTS);
    if (!leaves) keep_attached();
    /* A ninja that its stub started with new arguments has already been announced. */
    int is_announced = number(setting(SPAWNER)) == getpid();
    if (is_job_that_waits()) announce(&self, "job");
    /* Clients complain of a pool that they cannot open, as after `su` or when the build is over. */
    if (leaves || is_client || (has_offer() && access(setting(FIFO), R_OK))) withdraw_offer();
    if (is_client) announce(&self, "client");
    else if (!is_announced && is_listed(&self, PROGRAMS)) announce(&self, "program");
  }
  errno = errno_before;
}
