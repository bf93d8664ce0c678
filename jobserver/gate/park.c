/* Lets a program wait at the gate in next to no memory.
 *
 * clang has taken 12 MiB before its main() begins, and many may wait while one compile needs all
 * that there is. So the process becomes a shell that never gets past the gate, and starts the
 * program anew when its turn comes.
 */
#include "gate.h"

#define PARKED "JOBSERVER_PARKED"
#define SHELL "/bin/sh"

enum { SHELL_WORDS = 3 };

/* Returns only if the shell would not have the gate. */
static void park(const struct process *self) {
  char *argv[SHELL_WORDS + self->argc + 1], value[PATH_MAX + 16];
  argv[0] = self->argv[0], argv[1] = "-c", argv[2] = "exit 126";
  memcpy(argv + SHELL_WORDS, self->argv, (size_t)(self->argc + 1) * sizeof *argv);
  if (linkage_of(SHELL, 0) != ORDINARY || !attachment_for(environ, argv, ORDINARY).library) return;
  snprintf(value, sizeof value, "%d %s", self->wrapper, self->exe);
  set_variable(PARKED, value);
  fcntl(self->wrapper, F_SETFD, 0);
  execv(SHELL, argv);
  fcntl(self->wrapper, F_SETFD, FD_CLOEXEC);
  remove_entry(entry_for(environ, PARKED));
}

const char *receive_or_park(struct process *self) {
  const char *verb;
  while (is(verb = receive(self), "park")) park(self);
  return verb;
}

/* If this process is such a shell, `self` becomes the program that it stands for. */
int take_over_parked(struct process *self) {
  const char *value = value_in(environ, PARKED), *exe = value ? strchr(value, ' ') : NULL;
  if (!exe || self->argc <= SHELL_WORDS) return 0;
  snprintf(self->exe, sizeof self->exe, "%s", exe + 1);
  self->argc -= SHELL_WORDS, self->argv += SHELL_WORDS;
  self->wrapper = (int)number(value);
  fcntl(self->wrapper, F_SETFD, FD_CLOEXEC);
  remove_entry(entry_for(environ, PARKED));
  return 1;
}
