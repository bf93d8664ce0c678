/* The functions that start a program. They are the only ones that the gate interposes.
 *
 * The caller of an exec function may be a vfork child, so they take no lock and leave the heap alone.
 */
#include "gate.h"

#include <spawn.h>
#include <stdarg.h>
#include <sys/mman.h>

enum {
  MOST_STACK_BYTES = 64 * 1024,
  LONGEST_ARGUMENT = 128 * 1024 - 1, /* the kernel's limit */
};

typedef int spawn_function(pid_t *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *,
                           char *const *, char *const *);

static struct {
  int (*execve)(const char *, char *const *, char *const *), (*execvpe)(const char *, char *const *, char *const *);
  spawn_function *posix_spawn, *posix_spawnp, *old_posix_spawn, *old_posix_spawnp;
  int (*system)(const char *);
  FILE *(*popen)(const char *, const char *);
} real;
static char *const NO_ENTRIES[] = {NULL};

/* The constructor calls this, but another library's constructor may start a program before that. */
void find_real_functions(void) {
  if (real.popen) return;
#define FIND(name) real.name = (__typeof__(real.name))next_definition(#name, 0)
#define FIND_OLD(name) real.old_##name = (spawn_function *)next_definition(#name, 1)
  FIND(execve), FIND(execvpe), FIND(posix_spawn), FIND(posix_spawnp);
  FIND_OLD(posix_spawn), FIND_OLD(posix_spawnp), FIND(system), FIND(popen);
}

struct call {
  const char *program;
  char *const *argv;
  int searches_path;
  spawn_function **spawn; /* NULL for an exec */
  pid_t *pid;
  const posix_spawn_file_actions_t *actions;
  const posix_spawnattr_t *attributes;
};

static int call_real(const struct call *call, char *const *environment) {
  if (call->spawn)
    return (*call->spawn)(call->pid, call->program, call->actions, call->attributes, call->argv, environment);
  return (call->searches_path ? real.execvpe : real.execve)(call->program, call->argv, environment);
}

static int start(struct call call, char *const *given) {
  find_real_functions();
  char *const *environment = given ? given : NO_ENTRIES;
  struct attachment attachment = attachment_for(environment, call.argv, linkage_of(call.program, call.searches_path));
  if (!attachment.library) return call_real(&call, given);
  /* A thread may have a tiny stack. But what a vfork child maps would stay with its parent. */
  size_t size = room_for(environment, attachment);
  int maps = call.spawn || size > MOST_STACK_BYTES;
  void *on_stack[maps ? 1 : size / sizeof(void *) + 1];
  void *room = maps ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : on_stack;
  if (room == MAP_FAILED) return call_real(&call, given);
  int result = call_real(&call, attach(environment, attachment, room));
  if (maps) munmap(room, size);
  return (call.spawn ? result : errno) == E2BIG ? call_real(&call, given) : result;
}

EXPORTED int execve(const char *path, char *const argv[], char *const environment[]) {
  return start((struct call){.program = path, .argv = argv}, environment);
}

EXPORTED int execvpe(const char *name, char *const argv[], char *const environment[]) {
  return start((struct call){.program = name, .argv = argv, .searches_path = 1}, environment);
}

EXPORTED int execv(const char *path, char *const argv[]) {
  return start((struct call){.program = path, .argv = argv}, environ);
}

EXPORTED int execvp(const char *name, char *const argv[]) {
  return start((struct call){.program = name, .argv = argv, .searches_path = 1}, environ);
}

/* The C library's execl functions do not go through the ones above. */
static int start_with_list(struct call call, int lists_environment, const char *first, va_list list) {
  size_t count = 0;
  va_list copy;
  va_copy(copy, list);
  for (const char *word = first; word; word = va_arg(copy, const char *)) count++;
  va_end(copy);
  char *argv[count + 1];
  argv[0] = (char *)first;
  for (size_t index = 1; index <= count; index++) argv[index] = va_arg(list, char *);
  call.argv = argv;
  return start(call, lists_environment ? va_arg(list, char *const *) : environ);
}

#define EXEC_WITH_LIST(name, searches, lists_environment)                                                       \
  EXPORTED int name(const char *path, const char *first, ...) {                                                 \
    va_list list;                                                                                               \
    va_start(list, first);                                                                                      \
    struct call call = {.program = path, .searches_path = searches};                                            \
    int result = start_with_list(call, lists_environment, first, list);                                         \
    va_end(list);                                                                                               \
    return result;                                                                                              \
  }
EXEC_WITH_LIST(execl, 0, 0)
EXEC_WITH_LIST(execlp, 1, 0)
EXEC_WITH_LIST(execle, 0, 1)

#define SPAWN(name, original, searches)                                                                         \
  EXPORTED int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,                    \
                    const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {       \
    return start((struct call){path, argv, searches, &real.original, pid, actions, attributes}, environment);   \
  }

#if defined(__x86_64__) && defined(__GLIBC__)
/* A program that was built before glibc 2.15 asks for versions that also run a script with no #!
 * line. See versions.map. */
#define VERSIONED_SPAWN(name, searches)                                                                         \
  SPAWN(gate_new_##name, name, searches)                                                                        \
  SPAWN(gate_old_##name, old_##name, searches)                                                                  \
  __asm__(".symver gate_new_" #name "," #name "@@GLIBC_2.15\n.symver gate_old_" #name "," #name "@GLIBC_2.2.5");
VERSIONED_SPAWN(posix_spawn, 0)
VERSIONED_SPAWN(posix_spawnp, 1)
#else
SPAWN(posix_spawn, posix_spawn, 0)
SPAWN(posix_spawnp, posix_spawnp, 1)
#endif

static char *append_quoted(char *end, const char *text) {
  end = append(end, " '");
  for (; *text; text++) end = append(end, *text == '\'' ? "'\\''" : (char[]){*text, '\0'});
  return append(end, "'");
}

/* system() and popen() start a shell with `environ`, which other threads may be reading. So we
 * leave it alone, and have that shell export what is missing before it starts the real one.
 * Returns that command, to be freed, or NULL to run the one given. */
static char *with_exports(const char *command) {
  find_real_functions();
  char *const *environment = environ ? environ : NO_ENTRIES;
  struct attachment attachment = attachment_for(environment, (char *[]){"sh", NULL}, linkage_of("/bin/sh", 0));
  if (!command || !attachment.library) return NULL;
  size_t room_size = room_for(environment, attachment), size = strlen(command) + room_size + 64;
  for (int which = 0; which < SETTING_COUNT; which++) size += length_of(setting_entry(which)) + 4;
  char *whole = malloc(4 * size), *room = malloc(room_size), *end = whole;
  if (whole && room) {
    char **entries = attach(environment, attachment, room);
    end = append(end, "export");
    for (int which = 0; which <= PADDING; which++) {
      const char *name = VARIABLE_NAMES[which], *entry = *entry_for(entries, name);
      if (entry != *entry_for(environment, name) || which == SOCKET) end = append_quoted(end, entry);
    }
    end = append(append_quoted(append(end, "; exec /bin/sh -c"), command), " sh");
  }
  free(room);
  if (end != whole && end - whole <= LONGEST_ARGUMENT) return whole;
  free(whole);
  return NULL;
}

EXPORTED int system(const char *command) {
  char *mended = with_exports(command);
  int status = real.system(mended ? mended : command);
  free(mended);
  return status;
}

EXPORTED FILE *popen(const char *command, const char *mode) {
  char *mended = with_exports(command);
  FILE *stream = real.popen(mended ? mended : command, mode);
  free(mended);
  return stream;
}
