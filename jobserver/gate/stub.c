/* The stub: a parent that stays behind while a watched program runs.
 *
 * It reports how its child ended, forks again for a restart, and ends as the child did. It also
 * sends the wrapper's signals, because only a parent can be sure that a pid has not been reused.
 */
#include "gate.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

enum {
  ERROR_TAIL_BYTES = 64 * 1024, /* clang follows "out of memory" with a long backtrace */
  CHECK_MS = 250,
  STOPPING_MS = 100,
};

/* One try of the program. */
struct run {
  struct process *self;
  struct orders orders;
  struct inputs inputs;
  pid_t child;
  int owns_subtree; /* every descendant of the stub is the program's */
  int repeatable, has_shown;
  struct output out, errors;
  int status, interrupted_by;
  struct rusage usage;
};

_Noreturn void die_of(int signal_number) {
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

/* Lets this process's children see that they are its jobs. The wrapper left a "?" for the pid. */
void become_spawner(void) {
  char value[96];
  if (*setting(SPAWNER) != '?') return;
  snprintf(value, sizeof value, "%ld%s", (long)getpid(), setting(SPAWNER) + 1);
  set_variable(VARIABLE_NAMES[SPAWNER], value);
}

static void offer_to_oom_killer(void) {
  int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (fd < 0) return;
  ssize_t ignored = write(fd, "1000", 4);
  (void)ignored;
  close(fd);
}

static void put_tail(struct packet *packet, const struct output *errors, size_t most) {
  size_t size = errors->length < most ? errors->length : most;
  char *tail = packet->bytes + packet->length;
  if (size) memcpy(tail, errors->bytes + errors->length - size, size);
  tail[size] = '\0';
  packet->length += strlen(tail) + 1;
}

/* ---- While the program runs ---- */

static void send_signal(const struct run *run, int signal_number) {
  kill(run->child, signal_number);
  if (run->owns_subtree) signal_descendants(getpid(), signal_number);
}

static void say_unrepeatable(struct run *run) {
  run->repeatable = 0;
  begin(run->self, "unrepeatable");
  send_packet(run->self);
}

static int has_consumed(const struct run *run) { return run->inputs.consumed || inputs_moved(&run->inputs); }

static void note_shown_output(struct run *run) {
  if (!run->has_shown && (run->has_shown = run->out.has_shown || run->errors.has_shown)) say_unrepeatable(run);
}

/* The whole check, for a program that has stopped or died. */
static int may_repeat(const struct run *run) {
  char **argv = run->self->argv;
  if (run->orders.is_isolated) return run->repeatable && !has_consumed(run); /* its paths are not ours */
  return run->repeatable && !has_consumed(run) && !names_a_fifo(argv) &&
         !fifo_was_used_nearby(argv, run->orders.source_folder, run->inputs.began);
}

/* A program in vfork() never stops while its child is stopped. But nor can it read anything. */
static void wait_until_stopped(pid_t child) {
  siginfo_t found = {0};
  for (int waited = 0; waited < STOPPING_MS; waited++) {
    if (waitid(P_PID, (id_t)child, &found, WSTOPPED | WEXITED | WNOWAIT | WNOHANG) || found.si_pid) return;
    poll(NULL, 0, 1);
  }
}

/* If it cannot be repeated, it is left stopped. */
static void kill_for_restart(struct run *run) {
  send_signal(run, SIGSTOP);
  wait_until_stopped(run->child);
  if (may_repeat(run)) send_signal(run, SIGKILL);
  else say_unrepeatable(run);
}

/* The sooner the wrapper knows that it cannot restart the program, the sooner it can pause it.
 * Returns the milliseconds until the next check, or -1 for none. */
static int check(struct run *run, int is_first) {
  if (run->repeatable && (has_consumed(run) || (is_first && names_a_fifo(run->self->argv)))) say_unrepeatable(run);
  return run->repeatable && run->inputs.count ? CHECK_MS : -1;
}

/* The terminal signals a whole process group, and so does ninja: the child has its own copy. */
static int reached_child_too(const struct signalfd_siginfo *info) {
  return info->ssi_code == SI_KERNEL || (getpgrp() == getpid() && (pid_t)info->ssi_pid == getppid());
}

static void pass_on_signal(struct run *run, int signals) {
  struct signalfd_siginfo info;
  if (read(signals, &info, sizeof info) != sizeof info || info.ssi_signo == SIGCHLD) return;
  if (!reached_child_too(&info)) kill(run->child, (int)info.ssi_signo);
  if (info.ssi_signo == SIGUSR1 || info.ssi_signo == SIGUSR2) return;
  send_signal(run, SIGCONT); /* a paused child could not act on it */
  run->interrupted_by = (int)info.ssi_signo;
}

static void obey_wrapper(struct run *run) {
  struct process *self = run->self;
  const char *verb = receive(self);
  if (is(verb, "signal")) send_signal(run, (int)number(next_field(&self->packet)));
  else if (is(verb, "restart")) kill_for_restart(run);
  else if (is(verb, "interrupt")) kill(getpgrp() == getpid() ? 0 : run->child, SIGINT);
  else if (!verb) {
    close(self->wrapper);
    self->wrapper = -1;
    send_signal(run, SIGCONT);
  }
}

static int child_has_ended(struct run *run) {
  pid_t ended;
  do ended = wait4(run->owns_subtree ? -1 : run->child, &run->status, WNOHANG, &run->usage);
  while (ended > 0 && ended != run->child);
  return ended == run->child;
}

static void supervise(struct run *run, int signals) {
  int timeout = run->repeatable ? CHECK_MS : -1;
  for (int checks = 0; !child_has_ended(run);) {
    struct pollfd events[] = {
        {signals, POLLIN, 0}, {run->self->wrapper, POLLIN, 0}, output_event(&run->out), output_event(&run->errors)};
    if (!poll(events, 4, timeout)) timeout = check(run, !checks++ && !run->orders.is_isolated);
    if (events[0].revents) pass_on_signal(run, signals);
    if (events[1].revents) obey_wrapper(run);
    if (events[2].revents) move_output(&run->out);
    if (events[3].revents) move_output(&run->errors);
    note_shown_output(run);
  }
}

/* ---- Starting and ending ---- */

static const char *receive_answer(struct process *self) {
  const char *verb;
  do verb = receive_or_park(self);
  while (is(verb, "signal") || is(verb, "restart"));
  return verb;
}

/* Reports how the child ended. Returns the wrapper's answer, or NULL if there is none. */
static const char *report(struct run *run) {
  struct process *self = run->self;
  const struct rusage *usage = &run->usage;
  finish_output(&run->errors);
  finish_output(&run->out);
  note_shown_output(run);
  if (run->status && run->repeatable && !may_repeat(run)) say_unrepeatable(run);
  struct packet *packet = begin(self, "exited");
  put_number(packet, run->status);
  put_number(packet, usage->ru_maxrss);
  put_number(packet, (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000 +
                         (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) / 1000);
  put_number(packet, run->interrupted_by);
  put_tail(packet, &run->errors, run->status ? ERROR_TAIL_BYTES : 0);
  if (self->wrapper < 0 || !send_packet(self) || !(run->status || run->orders.new_argv)) return NULL;
  const char *verb;
  do verb = receive_answer(self);
  while (is(verb, "interrupt"));
  return verb;
}

/* Returns a descriptor for the signals that the stub passes on. */
static int block_signals(sigset_t *before) {
  static const int passed[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGCHLD);
  for (size_t index = 0; index < sizeof passed / sizeof *passed; index++) {
    struct sigaction action;
    sigaction(passed[index], NULL, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&blocked, passed[index]);
  }
  int signals = set_aside(signalfd(-1, &blocked, 0), F_DUPFD_CLOEXEC);
  sigaddset(&blocked, INPUT_SIGNAL);
  sigprocmask(SIG_BLOCK, &blocked, before);
  return signals;
}

static void prepare(struct run *run) {
  siginfo_t ignored;
  /* A shell that became the program may have left it children, which are none of ours. */
  int had_children = run->orders.is_phase && !waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT);
  run->owns_subtree = run->orders.is_phase && !had_children && proc_is_ours();
  if (run->owns_subtree) prctl(PR_SET_CHILD_SUBREAPER, 1);
  if ((run->repeatable = run->orders.source_folder != NULL)) watch_inputs(&run->inputs);
  run->out = hold_output(1, run->orders.hold_output[1]);
  run->errors = hold_output(2, run->orders.hold_output[2]);
  run->errors.is_passed_on = run->orders.relays;
}

static void enter_child(struct run *run, pid_t stub) {
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* whoever kills the stub means the program */
  if (getppid() != stub) die_of(SIGKILL);
  put_number(begin(run->self, "started"), run->out.bytes != NULL);
  send_packet(run->self);
  if (run->out.bytes) dup2(run->out.writer, 1);
  if (run->errors.bytes) dup2(run->errors.writer, 2);
}

/* Nothing of the last try may still be writing when the next one starts. */
static struct orders wait_for_next_try(struct run *run) {
  if (run->owns_subtree) {
    signal_descendants(getpid(), SIGKILL);
    while (wait(NULL) > 0) {}
  }
  drop_output(&run->out);
  drop_output(&run->errors);
  if (!is(receive_answer(run->self), "go")) die_of(SIGTERM);
  return follow_orders(run->self);
}

/* Returns in the child, which goes on to main(). The parent ends as its last child did. */
void run_watched(struct process *self, struct orders orders) {
  struct sigaction reap = {.sa_handler = SIG_DFL}, on_child;
  sigset_t before;
  pid_t stub = getpid();
  sigaction(SIGCHLD, &reap, &on_child);
  for (;;) {
    struct run run = {.self = self, .orders = orders};
    int signals = block_signals(&before);
    prepare(&run);

    /* With no process or descriptor to spare, the program still runs, only unwatched. */
    run.child = signals < 0 ? -1 : fork();
    if (run.child <= 0) {
      if (run.child == 0) enter_child(&run, stub);
      else prctl(PR_SET_CHILD_SUBREAPER, 0);
      unwatch_inputs(&run.inputs);
      drop_output(&run.out), drop_output(&run.errors), close(signals), close(self->wrapper);
      sigaction(SIGCHLD, &on_child, NULL);
      sigprocmask(SIG_SETMASK, &before, NULL);
      if (orders.is_phase) offer_to_oom_killer();
      if (orders.is_isolated) exec_isolated(self);
      if (run.child < 0 || !orders.new_argv) return;
      become_spawner();
      execv(self->exe, orders.new_argv);
      _exit(126);
    }

    close(run.out.writer), close(run.errors.writer);
    run.out.writer = run.errors.writer = -1;
    supervise(&run, signals);
    run.inputs.consumed = has_consumed(&run); /* unblocking the signal discards it */
    close(signals);
    sigprocmask(SIG_SETMASK, &before, NULL);
    const char *verb = report(&run);
    unwatch_inputs(&run.inputs);
    if (is(verb, "again")) {
      orders = wait_for_next_try(&run);
      continue;
    }
    if (is(verb, "exit")) run.status = (int)number(next_field(&self->packet));
    /* Hanging up frees the slot: the reader of a held result may be waiting for it. */
    if (run.out.bytes) close(self->wrapper);
    release_output(&run.errors);
    if (!release_output(&run.out) && !run.status) _exit(1);
    end_as(run.status);
  }
}
